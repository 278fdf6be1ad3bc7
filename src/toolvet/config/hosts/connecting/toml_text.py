"""Find and change the statements of one table in the text of a TOML file. All other text stays as it is.

A table's statements can be spread over the file, as when its `env` comes after another table. Each run of adjacent ones
is a span. Where a span loses its first or last statement, a comment marks the place, so that the span keeps its extent.
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.config.hosts import syntax
from toolvet.config.hosts.supported import to_toml

_MARK = "# toolvet keeps the original beside this file: "
_KEY = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^=])*""")
_ANY_TOML_FILE = Path("file.toml")


class _Statement(NamedTuple):
    """A header, a key with its value, or a mark. It ends before its line break."""

    keys: syntax.Keys
    table: syntax.Keys
    """The table that is open after the statement."""
    start: int
    end: int
    is_mark: bool = False


def spans(text: str, keys: syntax.Keys) -> list[tuple[int, int]]:
    return [(run[0].start, run[-1].end) for run in _runs(text, keys)]


def set_members(text: str, keys: syntax.Keys, remove: Collection[str], add: Mapping[str, Any]) -> str:
    """Remove some members of the table at `keys`, keeping their comments, and put others at its start."""
    newline, runs, depth = syntax.newline_of(text), _runs(text, keys), len(keys)
    anchor = next(each for run in runs for each in run if len(each.table) <= depth and not each.is_mark)
    if len(anchor.table) < depth == len(anchor.keys):
        return _set_inline_members(text, anchor, remove, add)
    prefix = keys[len(anchor.table) :]
    added = [f"{_dotted((*prefix, key))} = {to_toml(value)}" for key, value in add.items()]
    for run in reversed(runs):
        for statement in reversed(run):
            lines, end = [text[statement.start : statement.end]], statement.end
            if len(statement.keys) > depth and statement.keys[depth] in {*remove, *add}:
                lines, mark = syntax.comments(_ANY_TOML_FILE, lines[0]), _MARK + _dotted(keys)
                lines = [mark] * (statement is run[0] and bool(lines or len(run) > 1)) + lines
                lines += [mark] * (statement is run[-1])
            if statement is anchor:
                lines = added + lines if prefix else lines + added
            text = text[: statement.start] + newline.join(lines) + text[end if lines else text.index("\n", end) + 1 :]
    return text


def add_entry(text: str, keys: syntax.Keys, entry: Mapping[str, Any]) -> str:
    newline = syntax.newline_of(text)
    lines = [f"[{_dotted(keys)}]", *(f"{_dotted((key,))} = {to_toml(value)}" for key, value in entry.items())]
    return text + newline * bool(text) + newline.join(lines) + newline * (text[-1:] in ("", "\n"))


def remove_entry(text: str, keys: syntax.Keys) -> str:
    newline = syntax.newline_of(text)
    for start, end in reversed(spans(text, keys)):
        head, tail = text[:start].removesuffix(newline), text[end:]
        text = head + (tail.removeprefix(newline) if head[-1:] in ("", "\n") else tail)
    return text


def without_marks(text: str, keys: syntax.Keys) -> str:
    return re.sub(rf"\r?\n{re.escape(_MARK + _dotted(keys))}(?=\r?\n|\Z)", "", text)


def _set_inline_members(text: str, statement: _Statement, remove: Collection[str], add: Mapping[str, Any]) -> str:
    line = text[statement.start : statement.end]
    old = tomllib.loads(line)
    for key in statement.keys[len(statement.table) :]:
        old = old[key]
    new = dict(add) | {key: value for key, value in old.items() if key not in {*remove, *add}}
    line = " ".join([f"{_key_text(line)}= {to_toml(new)}", *syntax.comments(_ANY_TOML_FILE, line)])
    return text[: statement.start] + line + text[statement.end :]


def _runs(text: str, keys: syntax.Keys) -> list[list[_Statement]]:
    groups = groupby(_statements(text), lambda statement: statement.keys[: len(keys)] == keys)
    return [list(run) for belongs, run in groups if belongs]


def _statements(text: str) -> Iterator[_Statement]:
    """Cut valid TOML into statements. One ends at the first line break up to which it can be parsed."""
    table: syntax.Keys = ()
    start = None
    for line in re.finditer(r"(?m)^.*?(?=\r?$)", text):
        content = line[0].strip()
        if start is None and content.startswith(_MARK):
            with suppress(tomllib.TOMLDecodeError):
                yield _Statement(_key_path(f"{content.removeprefix(_MARK)} = 0"), table, *line.span(), True)
        if start is None and content[:1] in ("", "#"):
            continue
        start = line.start() if start is None else start
        source = text[start : line.end()]
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(source)
            is_header = source.lstrip().startswith("[")
            table = _key_path(source) if is_header else table
            keys = table if is_header else table + _key_path(f"{_key_text(source)} = 0")
            yield _Statement(keys, table, start, line.end())
            start = None


def _key_text(source: str) -> str:
    found = _KEY.match(source)
    return found[0] if found else ""


def _key_path(source: str) -> syntax.Keys:
    keys: list[str] = []
    value: Any = tomllib.loads(source)
    while isinstance(value, dict) and value:
        [(key, value)] = value.items()
        keys.append(key)
    return tuple(keys)


def _dotted(keys: syntax.Keys) -> str:
    return ".".join(key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else to_toml(key) for key in keys)
