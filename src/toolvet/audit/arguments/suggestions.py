"""Find the values that a description or an error message suggests for an argument."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

MAX_TEXT = 20_000

_QUOTED = re.compile(r"""(?<!\w)(?:'([^'\n]{1,80})'|"([^"\n]{1,80})"|`([^`\n]{1,80})`)""")
_SUGGESTION = re.compile(
    r"(?:\b(?:one of|available|valid|supported|allowed|options?|choose from|expected|possible|accepts?)\b[^:\n.]{0,40}:"
    r"|\b(?:one of|must be|should be|either|e\.g\.|such as|for example))[ ,:]*([^\n]{1,400})",
    re.IGNORECASE,
)


def find_quoted(text: str) -> list[str]:
    return ["".join(groups) for groups in _QUOTED.findall(text)]


@lru_cache(maxsize=256)
def find_example(text: str) -> Any:
    """Return the first object or list in the text, or None. Its keys may lack quotes, as in JavaScript."""
    import yaml

    ends = [found.end() for found in re.finditer(r"[\]}]", text)][:20]
    for start in islice(re.finditer(r"""\{\s*["']?\w+["']?:|\[\s*[\[{"\d]""", text), 4):
        for end in (end for end in ends if end > start.start()):
            with suppress(yaml.YAMLError, ValueError, TypeError, RecursionError):
                example = text[start.start() : end]
                if not re.search(r"[\s\[{,]&\w", example):  # An anchor could make the value huge.
                    return json.loads(json.dumps(yaml.safe_load(example), default=str))
    return None


def without_nested_members(example: Any) -> Any:
    """Drop the lists and objects inside an example's objects. They are mostly optional, and hold placeholders."""
    if isinstance(example, dict):
        return {key: value for key, value in example.items() if not isinstance(value, dict | list)}
    return [without_nested_members(item) for item in example] if isinstance(example, list) else example


def find_suggestions(text: str) -> list[str]:
    """Return the values listed in a phrase such as "must be one of: a, b or c"."""
    suggested = []
    for found in _SUGGESTION.finditer(text[:MAX_TEXT]):
        listing = re.split(r"\. |\)|; ", found[1])[0].removeprefix("one of").lstrip(": ")
        pieces = (piece.strip(" .[]{}(") for piece in re.split(r",|\||\bor\b", listing))
        suggested += find_quoted(listing) or [piece for piece in pieces if piece and " " not in piece]
    return suggested
