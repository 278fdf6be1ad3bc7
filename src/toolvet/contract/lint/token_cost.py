"""Estimate how many tokens of the model's context the declarations take in every request."""

import re

from msgspec import json

from toolvet.contract.lint.lint_input import LintInput
from toolvet.core.results import Check, Evidence, Result, Severity
from toolvet.core.text import count

NAME = "protocol.token_cost"

_SHOWN_TO_THE_MODEL = ("name", "description", "inputSchema")
# Byte-pair tokenizers keep a common word, a short number or a little punctuation together.
_TOKEN = re.compile(r" ?[A-Z]?[a-z]{1,10}| ?[A-Z]{1,5}|[0-9]{1,3}|_[a-z]{1,10}| ?[!-/:-@\[-`{-~]{1,4}|\s+|.")


def estimate_tokens(text: str) -> int:
    return len(_TOKEN.findall(text))


def check(lint_input: LintInput, budget: int | None) -> Result:
    costs = [
        (estimate_tokens(json.encode({key: tool[key] for key in _SHOWN_TO_THE_MODEL if key in tool}).decode()), name)
        for name, tool in lint_input.tools
    ]
    if lint_input.inventory.instructions:
        costs.append((estimate_tokens(str(lint_input.inventory.instructions)), "(instructions)"))
    total = sum(cost for cost, _ in costs)
    evidence = [Evidence("tokens", f"{name}: about {cost:,} tokens") for cost, name in sorted(costs, reverse=True)]
    check, summary = (
        Check(NAME, lint_input.server),
        f"About {total:,} tokens for {count(len(lint_input.tools), 'tool')}",
    )
    if budget is not None and total > budget:
        return check.finding(Severity.ERROR, f"{summary}, over the token_budget of {budget:,}.", evidence)
    return check.no_finding(
        f"{summary}." if budget is None else f"{summary}, within the budget of {budget:,}.", evidence
    )
