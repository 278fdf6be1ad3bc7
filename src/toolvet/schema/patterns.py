"""Look for a string that one pattern allows and another refuses.

The candidates are the first pattern's boundary cases: each branch, each end of a range, and each repeat at its minimum
and maximum. Finding such a string proves a breaking change. Finding none proves nothing.
"""

import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from itertools import islice
from typing import Any

from toolvet.schema.refs import UnusableSchema
from toolvet.schema.validate import Validator

_MOST_EXAMPLES = 200
_LONGEST = 300
_ANY_CHARACTER = "aZ0 _-/.é"
_ANY_STRING = ("a", "0", "A b!", "", "é\n", "x" * _LONGEST)


def counterexample(allowing: str | None, refusing: str) -> str | None:
    candidates = _ANY_STRING if allowing is None else _examples(allowing)
    return next((text for text in candidates if matches(allowing or "", text) and not matches(refusing, text)), None)


def matches(pattern: str, text: Any) -> bool:
    """Whether the text matches the pattern. A pattern that cannot be compiled matches everything."""
    validator = _validator(pattern)
    return validator is None or validator.is_valid(text)


@lru_cache(256)
def _validator(pattern: str) -> Validator | None:
    # Unlike `re`, the validator gives up on a pattern that backtracks without end.
    try:
        return Validator({"pattern": pattern})
    except UnusableSchema:
        return None


def _examples(pattern: str) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            examples = _sequence(import_module("re._parser").parse(re.sub(r"\(\?<(?=\w)", "(?P<", pattern)))
    except (re.error, RecursionError, OverflowError):
        return list(_ANY_STRING)
    return [*examples, f"{examples[0]}!", f"!{examples[0]}"]


def _sequence(items: Any) -> list[str]:
    """Return example strings for a sequence: one with each item's first choice, then others that vary one item."""
    choices = [list(islice(_choices(str(operator), operand), _MOST_EXAMPLES)) or [""] for operator, operand in items]
    first = [each[0] for each in choices]
    varied = ([*first[:at], other, *first[at + 1 :]] for at, each in enumerate(choices) for other in each[1:])
    return ["".join(parts)[: _LONGEST * 4] for parts in (first, *islice(varied, _MOST_EXAMPLES))]


def _choices(operator: str, operand: Any) -> Iterator[str]:
    match operator:
        case "LITERAL":
            yield chr(operand).encode(errors="replace").decode()
        case "RANGE":
            yield from (text for end in operand for text in _choices("LITERAL", end))
        case "ANY" | "NOT_LITERAL":
            yield from _ANY_CHARACTER
        case "CATEGORY":
            yield from {"DIGIT": "09", "WORD": "azAZ09_", "SPACE": " \t"}.get(str(operand)[9:], _ANY_CHARACTER)
        case "IN" if str(operand[0][0]) == "NEGATE":
            named = {text for inner, value in operand[1:] for text in _choices(str(inner), value)}
            yield from (character for character in _ANY_CHARACTER if character not in named)
        case "IN":
            yield from (text for inner, value in operand for text in _choices(str(inner), value))
        case "BRANCH":
            yield from (text for branch in operand[1] for text in _sequence(branch))
        case "SUBPATTERN":
            yield from _sequence(operand[3])
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, once = min(operand[0], _LONGEST), min(operand[1], _LONGEST), _sequence(operand[2])
            yield from (text * max(least, 1) for text in once)
            yield from (once[0] * times for times in (least, min(least + 1, most), most))
