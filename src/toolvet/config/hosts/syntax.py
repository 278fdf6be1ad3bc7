"""Parse a host's file: TOML, or JSON with the comments and trailing commas that editors allow."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolvet.config.source import error_at, syntax_error_hint

Keys = tuple[str, ...]
"""The keys that lead to a value."""

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"?'
_TOML_STRING = r'"{3}(?s:(?:[^\\]|\\.)*?)"{3,5}|' + r"'{3}(?s:.*?)'{3,5}|'[^'\n]*'|" + _STRING
_COMMENT = r"//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_TOML_COMMENT = r"#[^\r\n]*"
_TRAILING_COMMA = r",(?=\s*[\]}])"


def parse(path: Path, text: str) -> dict[str, Any]:
    try:
        document = _parse_toml(path, text) if is_toml(path) else _parse_json(path, text)
    except RecursionError:
        raise error_at(path, 1, "values are nested too deeply") from None
    except ValueError:
        raise error_at(path, 1, "a number here has too many digits") from None
    if not isinstance(document, dict):
        raise error_at(path, 1, 'expected an object such as {"mcpServers": {...}}')
    return document


def blank_comments(path: Path, text: str) -> str:
    """Return the text with its comments blanked, so that `find_key_line` does not find a key inside a comment."""
    return _tokens(path).sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def comments(path: Path, text: str) -> list[str]:
    return [found[1] for found in _tokens(path).finditer(text) if found[1]]


def rewrite_tokens(
    path: Path, text: str, in_string: Callable[[str, str, str], str], in_comment: Callable[[str], str]
) -> str:
    """Rewrite each string and comment. `in_string` gets the string as written, its value, and the code before it."""
    code = blank_comments(path, text)

    def rewrite(found: re.Match[str]) -> str:
        if found[1]:
            return in_comment(found[1])
        value = _parse_toml(path, f"a = {found[0]}")["a"] if is_toml(path) else json.loads(found[0])
        return in_string(found[0], value, code[: found.start()])

    return _tokens(path).sub(rewrite, text)


def to_strict_json(text: str) -> str:
    """Blank the comments and the trailing commas. Everything else keeps its position."""
    return _blank_matches(_TRAILING_COMMA, _blank_matches(_COMMENT, text))


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def newline_of(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def value_at(value: Any, keys: Keys) -> Any:
    """Return the value at these keys, or None. A list holds either entries with a `name`, or maps of entries."""
    for key in keys:
        if isinstance(value, list):
            maps = [{str(each["name"]): each} if "name" in each else each for each in value if isinstance(each, dict)]
            value = {name: entry for each in maps for name, entry in each.items()}
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _tokens(path: Path) -> re.Pattern[str]:
    """Return the pattern for strings and comments. Its group is the comment."""
    return re.compile(f"{_TOML_STRING}|({_TOML_COMMENT})" if is_toml(path) else f"{_STRING}|({_COMMENT})")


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
    strict = to_strict_json(text)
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
