"""Estimate how many tokens of the model's context the declarations take in every request."""

import re

from msgspec import json

from toolvet.contract.lint.subject import Subject
from toolvet.results import Check, Evidence, Result, Severity
from toolvet.text import count

NAME = "protocol.token_cost"

_SHOWN_TO_THE_MODEL = ("name", "description", "inputSchema")
# Byte-pair tokenizers keep a common word, a short number or a little punctuation together.
_TOKEN = re.compile(r" ?[A-Z]?[a-z]{1,10}| ?[A-Z]{1,5}|[0-9]{1,3}|_[a-z]{1,10}| ?[!-/:-@\[-`{-~]{1,4}|\s+|.")


def estimate(text: str) -> int:
    return len(_TOKEN.findall(text))


def check(subject: Subject, budget: int | None) -> Result:
    costs = [
        (estimate(json.encode({key: tool[key] for key in _SHOWN_TO_THE_MODEL if key in tool}).decode()), name)
        for name, tool in subject.tools
    ]
    if subject.inventory.instructions:
        costs.append((estimate(str(subject.inventory.instructions)), "(instructions)"))
    total = sum(cost for cost, _ in costs)
    evidence = [Evidence("tokens", f"{name}: about {cost:,} tokens") for cost, name in sorted(costs, reverse=True)]
    check, about = Check(NAME, subject.server), f"About {total:,} tokens for {count(len(subject.tools), 'tool')}"
    if budget is not None and total > budget:
        return check.finding(Severity.ERROR, f"{about}, over the token_budget of {budget:,}.", evidence)
    return check.no_finding(f"{about}." if budget is None else f"{about}, within the budget of {budget:,}.", evidence)
