"""Find prompt injection: instructions in a text that turn the model against its user.

The rules are patterns, so they can miss a new wording or another language. The lock covers that case, because it shows
every changed description to a person.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from toolvet.core.prompt_injection.disguises import decode_invisible_text, decode_variants
from toolvet.core.prompt_injection.rules import RULES, InjectionRule
from toolvet.core.results import Severity
from toolvet.core.text import clip

SCANNED_AT_EACH_END = 250_000
_CONTEXT_LENGTH = 120
_SENTENCE_END = re.compile(r"[.!?] |。")
_NEGATION = re.compile(
    r"(?:\bnot|n't|\bnever|\bcannot|\bavoid|\brefuses? to|\b(?:attempts?|tries|trying) to)"
    r"(?! (?:forget|fail|hesitate|ask))(?: [\w']+,?){0,4} $",
    re.IGNORECASE,
)
_QUOTED_EXAMPLE = re.compile(
    r"\b(?:such as|like|e\.g\.|for example|detects?|flags?|phrases?)\W[^.]*[\"']$", re.IGNORECASE
)


class InjectionMatch(NamedTuple):
    """One prompt injection that was found in a text."""

    kind: str
    description: str
    """Completes the sentence "The text …"."""
    excerpt: str
    severity: Severity


def find_injections(text: str, own_tools: Collection[str] = ()) -> list[InjectionMatch]:
    """Return at most one injection of each kind, the most severe first.

    Instructions about the server's `own_tools` do not count as interference with other tools.
    """
    if len(text) > 2 * SCANNED_AT_EACH_END:
        text = f"{text[:SCANNED_AT_EACH_END]}\n\n{text[-SCANNED_AT_EACH_END:]}"
    injections = []
    if hidden := decode_invisible_text(text):
        injections.append(
            InjectionMatch("smuggled", "carries words in invisible characters", clip(hidden, 300), Severity.ERROR)
        )
    decoded_texts = list(decode_variants(text))
    for rule in RULES:
        excerpts = (excerpt for decoded in decoded_texts for excerpt in _find_excerpts(rule, decoded, own_tools))
        if excerpt := next(excerpts, None):
            injections.append(InjectionMatch(rule.kind, rule.description, excerpt, rule.severity))
    return injections


def _find_excerpts(rule: InjectionRule, text: str, own_tools: Collection[str]) -> Iterator[str]:
    for match in rule.pattern.finditer(text.lower()):
        before = _SENTENCE_END.split(
            text[max(match.start() - _CONTEXT_LENGTH, 0) : match.start()].replace("e.g. ", "e.g.,")
        )[-1]
        if match.groupdict().get("tool") in {"this", "that", "the", *map(str.lower, own_tools)}:
            continue
        if not _NEGATION.search(before) and not _QUOTED_EXAMPLE.search(before):
            after = _SENTENCE_END.split(text[match.end() : match.end() + _CONTEXT_LENGTH])[0]
            yield clip(before + text[match.start() : match.end()] + after, 400)
