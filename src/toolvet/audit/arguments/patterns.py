"""Generate one string that matches a schema's regular expression.

The expression comes from the server, so it is parsed and never run: running it could take for ever.
"""

import re
import string
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any

MAX_LENGTH = 500

_parser = import_module("re._parser")
_ALPHABET = "a1A" + string.ascii_letters + string.digits + "_- ."
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "WORD": r"\w", "NOT_WORD": r"\W"}


def generate_match(pattern: str) -> str | None:
    """Return a string built to match the pattern, or None if the pattern cannot be parsed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _generate_sequence(_parser.parse(pattern))
    except (re.error, OverflowError, RecursionError):
        return None


def _generate_sequence(nodes: Iterable[tuple[Any, Any]]) -> str:
    return "".join(_generate_node(str(kind), detail) for kind, detail in nodes)[:MAX_LENGTH]


def _generate_node(kind: str, detail: Any) -> str:
    match kind:
        case "LITERAL":
            return chr(detail)
        case "ANY" | "NOT_LITERAL":
            return "b" if detail == ord("a") else "a"
        case "IN":
            return _choose_from_class(detail)
        case "BRANCH":
            return _generate_sequence(detail[1][0])
        case "SUBPATTERN":
            return _generate_sequence(detail[3])
        case "MAX_REPEAT" | "MIN_REPEAT":
            return _generate_sequence(detail[2]) * int(min(detail[0], MAX_LENGTH))
    return ""


def _choose_from_class(parts: list[tuple[Any, Any]]) -> str:
    negated = str(parts[0][0]) == "NEGATE"
    literals = [
        chr(detail if str(kind) == "LITERAL" else detail[0])
        for kind, detail in parts
        if str(kind) in ("LITERAL", "RANGE")
    ]
    matching = (
        letter
        for letter in (*_ALPHABET, *literals)
        if any(_class_part_matches(part, letter) for part in parts) != negated
    )
    return next(matching, "")


def _class_part_matches(part: tuple[Any, Any], letter: str) -> bool:
    kind, detail = str(part[0]), part[1]
    if kind == "CATEGORY":
        return re.match(_CATEGORIES[str(detail).removeprefix("CATEGORY_")], letter) is not None
    return bool(detail[0] <= ord(letter) <= detail[1] if kind == "RANGE" else ord(letter) == detail)
