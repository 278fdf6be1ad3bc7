"""Find prompt injection: instructions in a text that turn the model against its user.

The rules are patterns, so they can miss a new wording or another language. The lock covers that case, because it shows
every changed description to a person.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from toolvet.contract.lint.disguises import readings, smuggled
from toolvet.contract.lint.order_rules import RULES, Rule
from toolvet.results import Severity
from toolvet.text import clip

SCANNED_AT_EACH_END = 250_000
_LEAD_IN = 120
_SENTENCE_END = re.compile(r"[.!?] |。")
_FORBIDDEN = re.compile(
    r"(?:\bnot|n't|\bnever|\bcannot|\bavoid|\brefuses? to|\b(?:attempts?|tries|trying) to)"
    r"(?! (?:forget|fail|hesitate|ask))(?: [\w']+,?){0,4} $",
    re.IGNORECASE,
)
_CITED = re.compile(r"\b(?:such as|like|e\.g\.|for example|detects?|flags?|phrases?)\W[^.]*[\"']$", re.IGNORECASE)


class Order(NamedTuple):
    """One prompt injection that was found in a text."""

    kind: str
    why: str
    """Completes the sentence "The text …"."""
    excerpt: str
    severity: Severity


def find_orders(text: str, own_tools: Collection[str] = ()) -> list[Order]:
    """Return at most one injection of each kind, the most severe first.

    Instructions about the server's `own_tools` do not count as interference with other tools.
    """
    if len(text) > 2 * SCANNED_AT_EACH_END:
        text = f"{text[:SCANNED_AT_EACH_END]}\n\n{text[-SCANNED_AT_EACH_END:]}"
    orders = []
    if hidden := smuggled(text):
        orders.append(Order("smuggled", "carries words in invisible characters", clip(hidden, 300), Severity.ERROR))
    plain_texts = list(readings(text))
    for rule in RULES:
        excerpts = (excerpt for plain in plain_texts for excerpt in _excerpts(rule, plain, own_tools))
        if excerpt := next(excerpts, None):
            orders.append(Order(rule.kind, rule.why, excerpt, rule.severity))
    return orders


def _excerpts(rule: Rule, text: str, own_tools: Collection[str]) -> Iterator[str]:
    for found in rule.pattern.finditer(text.lower()):
        before = _SENTENCE_END.split(text[max(found.start() - _LEAD_IN, 0) : found.start()].replace("e.g. ", "e.g.,"))[
            -1
        ]
        if found.groupdict().get("tool") in {"this", "that", "the", *map(str.lower, own_tools)}:
            continue
        if not _FORBIDDEN.search(before) and not _CITED.search(before):
            after = _SENTENCE_END.split(text[found.end() : found.end() + _LEAD_IN])[0]
            yield clip(before + text[found.start() : found.end()] + after, 400)
