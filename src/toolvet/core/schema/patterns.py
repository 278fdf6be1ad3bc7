"""Make strings from a schema's regular expression: one that matches it, or one that another expression refuses.

The candidates are the pattern's boundary cases: each branch, each end of a range, and each repeat at its minimum and
maximum. Finding a string that a new pattern refuses proves a breaking change. Finding none proves nothing.
"""

import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from itertools import islice
from typing import Any

from toolvet.core.schema.refs import UnusableSchema
from toolvet.core.schema.validate import Validator

_MAX_EXAMPLES = 200
_MAX_REPEATS = 300
_SAMPLE_CHARACTERS = "aZ0 _-/.é"
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "WORD": r"\w", "NOT_WORD": r"\W"}
_SAMPLE_STRINGS = ("a", "0", "A b!", "", "é\n", "x" * _MAX_REPEATS)


@lru_cache(256)
def generate_match(pattern: str) -> str | None:
    """Return a short string that matches the pattern, or None if none was found."""
    return next((text for text in _generate_examples(pattern) if text and matches(pattern, text)), None)


def find_counterexample(allowing: str | None, refusing: str) -> str | None:
    candidates = _SAMPLE_STRINGS if allowing is None else _generate_examples(allowing)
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


def _generate_examples(pattern: str) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            examples = _sequence_examples(import_module("re._parser").parse(re.sub(r"\(\?<(?=\w)", "(?P<", pattern)))
    except (re.error, RecursionError, OverflowError):
        return list(_SAMPLE_STRINGS)
    return [*examples, f"{examples[0]}!", f"!{examples[0]}"]


def _sequence_examples(items: Any) -> list[str]:
    """Return example strings for a sequence: one with each item's first choice, then others that vary one item."""
    choices = [
        list(islice(_item_examples(str(operator), operand), _MAX_EXAMPLES)) or [""] for operator, operand in items
    ]
    first = [item_choices[0] for item_choices in choices]
    varied = (
        [*first[:index], other, *first[index + 1 :]]
        for index, item_choices in enumerate(choices)
        for other in item_choices[1:]
    )
    return ["".join(parts)[: _MAX_REPEATS * 4] for parts in (first, *islice(varied, _MAX_EXAMPLES))]


def _item_examples(operator: str, operand: Any) -> Iterator[str]:
    match operator:
        case "LITERAL":
            yield chr(operand).encode(errors="replace").decode()
        case "RANGE":
            yield from (text for end in operand for text in _item_examples("LITERAL", end))
        case "ANY" | "NOT_LITERAL":
            yield from (character for character in _SAMPLE_CHARACTERS if ord(character) != operand)
        case "CATEGORY":
            yield from (character for character in "azAZ19_0 \t-/.é" if _in_class(character, operator, operand))
        case "IN" if str(operand[0][0]) == "NEGATE":
            yield from (each for each in _SAMPLE_CHARACTERS if not any(_in_class(each, *part) for part in operand[1:]))
        case "IN":
            yield from (text for inner, value in operand for text in _item_examples(str(inner), value))
        case "BRANCH":
            yield from (text for branch in operand[1] for text in _sequence_examples(branch))
        case "SUBPATTERN":
            yield from _sequence_examples(operand[3])
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body_examples = (
                min(operand[0], _MAX_REPEATS),
                min(operand[1], _MAX_REPEATS),
                _sequence_examples(operand[2]),
            )
            yield from (text * max(least, 1) for text in body_examples)
            yield from (body_examples[0] * times for times in (least, min(least + 1, most), most))


def _in_class(character: str, operator: Any, operand: Any) -> bool:
    """Tell whether one part of a character class holds the character."""
    if str(operator) == "CATEGORY":
        return re.match(_CATEGORIES[str(operand).removeprefix("CATEGORY_")], character, re.ASCII) is not None
    return bool(operand[0] <= ord(character) <= operand[1] if str(operator) == "RANGE" else ord(character) == operand)
