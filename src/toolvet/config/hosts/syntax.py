"""Parse a host's file: TOML, or JSON with the comments and trailing commas that editors allow."""

import json
import re
from pathlib import Path
from typing import Any

from toolvet.config.source import mistake, usual_cause

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_TOML_COMMENT = r"#.*"
_TRAILING_COMMA = r",(?=\s*[\]}])"


def parse(path: Path, text: str) -> dict[str, Any]:
    try:
        document = _toml(path, text) if path.suffix.lower() == ".toml" else _json(path, text)
    except RecursionError:
        raise mistake(path, 1, "values are nested too deeply") from None
    except ValueError:
        raise mistake(path, 1, "a number here has too many digits") from None
    if not isinstance(document, dict):
        raise mistake(path, 1, 'expected an object such as {"mcpServers": {...}}')
    return document


def searchable(path: Path, text: str) -> str:
    """Return the text with its comments blanked, so that `line_of` does not find a key inside a comment."""
    return _blanked(_TOML_COMMENT if path.suffix.lower() == ".toml" else _COMMENT, text)


def line_of(text: str, keys: tuple[str, ...]) -> int:
    """Return the line of a nested key, by searching for each key after the one before it.

    The search is needed because neither the JSON parser nor the TOML parser keeps positions.
    """
    position = 0
    for key in keys:
        pattern = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?(?=\s*[:=.\]])""")
        found = pattern.search(text, position)
        position = found.end() if found else position
    return text.count("\n", 0, position) + 1


def _json(path: Path, text: str) -> Any:
    """Parse JSON with comments and trailing commas. A JSON5 parser would silently read "\\d" as "d"."""
    strict = _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))
    try:
        return json.loads(strict) if strict.strip() else {}
    except json.JSONDecodeError as error:
        said = error.msg.removesuffix(" at").removesuffix(" starting")
        advice = ". Write each backslash twice" if "escape" in said else usual_cause(text, error.lineno)
        message = f"this is not valid JSON: {said[0].lower()}{said[1:]}{advice}"
        raise mistake(path, error.lineno, message, column=error.colno) from None


def _blanked(unwanted: str, text: str) -> str:
    """Replace each match outside a string with spaces, so that all lines and columns stay the same."""
    return re.sub(f"{_STRING}|({unwanted})", lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def _toml(path: Path, text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        said, _, place = str(error).partition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.count("\n") + 1, 1))
        raise mistake(path, line, f"this is not valid TOML: {said}{usual_cause(text, line)}", column=column) from None
