"""Parse a host's file: TOML, or JSON with the comments and trailing commas that editors allow."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolvet.config.source import mistake


def parse(path: Path, text: str) -> dict[str, Any]:
    try:
        document = _toml(path, text) if path.suffix == ".toml" else _json(path, text)
    except RecursionError:
        raise mistake(path, 1, "values are nested too deeply") from None
    if not isinstance(document, dict):
        raise mistake(path, 1, 'expected an object such as {"mcpServers": {...}}')
    return document


def line_of(text: str, keys: tuple[str, ...]) -> int:
    """Where the last key stands, each being looked for after the one before. Neither parser keeps positions."""
    position = 0
    for key in keys:
        pattern = re.compile(rf"""(?m)^(?![ \t]*(?://|#)).*?(?<![\w-])({re.escape(key)})["']?\s*[:=.\]]""")
        found = pattern.search(text, text.rfind("\n", 0, position) + 1)
        position = found.start(1) if found else position
    return text.count("\n", 0, position) + 1


def _json(path: Path, text: str) -> Any:
    # Strict JSON first: the lenient parser is far slower, and ~/.claude.json runs to megabytes.
    with suppress(ValueError):
        return json.loads(text)
    if re.fullmatch(r"(?:\s|//.*\n?)*+", text):
        return {}
    import json5

    document, problem, position = json5.parse(text)
    if problem:
        line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
        said = re.sub(r"^<string>:\d+ | at column \d+$", "", problem)
        raise mistake(path, line, f"this is not valid JSON: {said[:1].lower()}{said[1:]}", column=column)
    return document


def _toml(path: Path, text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        said, _, place = str(error).partition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.count("\n") + 1, 1))
        raise mistake(path, line, f"this is not valid TOML: {said}", column=column) from None
