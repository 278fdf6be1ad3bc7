"""Parse a host's file: TOML, or JSON with the comments and trailing commas that editors allow."""

import json
import re
from pathlib import Path
from typing import Any

from toolvet.config.source import error_at, syntax_error_hint

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"?'
_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_TOML_COMMENT = r"#.*"
_TRAILING_COMMA = r",(?=\s*[\]}])"


def parse(path: Path, text: str) -> dict[str, Any]:
    try:
        document = _parse_toml(path, text) if path.suffix.lower() == ".toml" else _parse_json(path, text)
    except RecursionError:
        raise error_at(path, 1, "values are nested too deeply") from None
    except ValueError:
        raise error_at(path, 1, "a number here has too many digits") from None
    if not isinstance(document, dict):
        raise error_at(path, 1, 'expected an object such as {"mcpServers": {...}}')
    return document


def blank_comments(path: Path, text: str) -> str:
    """Return the text with its comments blanked, so that `find_key_line` does not find a key inside a comment."""
    return _blank_matches(_TOML_COMMENT if path.suffix.lower() == ".toml" else _COMMENT, text)


def find_key_line(text: str, keys: tuple[str, ...]) -> int:
    """Return the line of a nested key, by searching for each key after the one before it.

    The search is needed because neither the JSON parser nor the TOML parser keeps positions.
    """
    position = 0
    for key in keys:
        pattern = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?(?=\s*[:=.\]])""")
        found = pattern.search(text, position)
        position = found.end() if found else position
    return text.count("\n", 0, position) + 1


def _parse_json(path: Path, text: str) -> Any:
    """Parse JSON with comments and trailing commas. A JSON5 parser would silently read "\\d" as "d"."""
    strict = _blank_matches(_TRAILING_COMMA, _blank_matches(_COMMENT, text))
    try:
        return json.loads(strict) if strict.strip() else {}
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        advice = ". Write each backslash twice" if "escape" in problem else syntax_error_hint(text, error.lineno)
        message = f"this is not valid JSON: {problem[0].lower()}{problem[1:]}{advice}"
        raise error_at(path, error.lineno, message, column=error.colno) from None


def _blank_matches(pattern: str, text: str) -> str:
    """Replace each match outside a string with spaces, so that all lines and columns stay the same."""
    return re.sub(f"{_STRING}|({pattern})", lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def _parse_toml(path: Path, text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem, _, position_text = str(error).partition(" (at ")
        line, column = map(int, re.findall(r"\d+", position_text) or (text.count("\n") + 1, 1))
        raise error_at(
            path, line, f"this is not valid TOML: {problem}{syntax_error_hint(text, line)}", column=column
        ) from None
