"""Read and write lock files.

The same contract always gives the same bytes, each value has its own line, and writes are atomic.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from toolvet.config.source import display_path
from toolvet.contract.lock import FORMAT, LockDocument, LockedServer
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text, state_folder, write_atomically
from toolvet.core.results import Location
from toolvet.core.schema import escape
from toolvet.core.text import is_hidden, one_line
from toolvet.core.wire import as_object

MAX_NESTING = 160
"""The nesting limit of a message, plus room for the lock's own levels."""
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[][{},\n]')
_MERGE_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)


class LockFile:
    """A parsed lock file that can find the line of a JSON pointer.

    The constructor reads the file, and raises `UsageError` if it is damaged (naming the line) or of a newer format.
    """

    def __init__(self, path: Path) -> None:
        self.path = Path(display_path(path))
        self._text = read_text(self.path)
        self.lock = self._convert(self._parse())

    def locate(self, pointer: str) -> Location:
        """Return the line of the pointer, or of its nearest ancestor that is in the file."""
        while pointer not in self._lines and pointer:
            pointer = pointer.rpartition("/")[0]
        return Location(str(self.path), self._lines.get(pointer, 1))

    @cached_property
    def _lines(self) -> dict[str, int]:
        return dict(_find_pointer_lines(self._text))

    def _parse(self) -> Any:
        try:
            document = json.loads(self._text)
        except json.JSONDecodeError as error:
            if conflict := _MERGE_CONFLICT.search(self._text):
                line = self._text.count("\n", 0, conflict.start()) + 1
                raise self._damage_error(line, "it holds an unresolved merge conflict") from None
            cause = f"it is not valid JSON ({error.msg}, column {error.colno})" if self._text.strip() else "it is empty"
            raise self._damage_error(error.lineno, cause) from None
        except (RecursionError, ValueError) as error:
            raise self._damage_error(1, f"it cannot be read ({one_line(str(error))})") from None
        if too_deep_line := next((line for place, line in self._lines.items() if place.count("/") > MAX_NESTING), None):
            raise self._damage_error(too_deep_line, f"it is nested deeper than the limit of {MAX_NESTING} levels")
        return document

    def _convert(self, document: Any) -> LockDocument:
        version = as_object(document).get("format")
        if type(version) is int and version > FORMAT:
            raise UsageError(
                f"{self.path} has lock format {version}, and this toolvet reads up to {FORMAT}. Upgrade toolvet."
            )
        if version != FORMAT:
            raise self._damage_error(1, 'it has no valid "format" number, so it is not a toolvet lock')
        # Convert each server separately, because msgspec's errors do not name the keys of a dictionary.
        for name, server in as_object(document.get("servers")).items():
            self._convert_to(server, LockedServer, f"/servers/{escape(name)}")
        lock: LockDocument = self._convert_to(document, LockDocument, "")
        return lock

    def _convert_to(self, value: Any, kind: type, pointer: str) -> Any:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at `$")
            steps = re.findall(r"\w+", path) + re.findall(r"unknown field `(.*)`", cause)
            place = pointer + "".join(f"/{escape(step)}" for step in steps)
            raise self._damage_error(self.locate(place).line, one_line(f"{cause} at {place or 'the top'}")) from None

    def _damage_error(self, line: int, cause: str) -> UsageError:
        return UsageError(
            f"{self.path}, line {line}: {cause}.\n"
            "It was left as it is. Restore it from version control, or delete it and run `toolvet lock`."
        )


def read_lock(path: Path) -> LockDocument:
    return LockFile(path).lock


def read_entries(path: Path) -> dict[str, LockedServer]:
    """Return the lock's entries by server name, or an empty dictionary if the file does not exist.

    A damaged file raises `UsageError`, and so is never overwritten.
    """
    return read_lock(path).servers if path.exists() else {}


def update_lock(path: Path, new_entries: dict[str, LockedServer], keep: Collection[str] | None = None) -> None:
    """Write `new_entries` into the lock.

    Other entries stay, including those that another process has just written. If `keep` is given, only the other
    entries that it names stay.
    """
    from filelock import FileLock

    with FileLock(state_folder() / "lock-files.lock"):
        others = {name: entry for name, entry in read_entries(path).items() if keep is None or name in keep}
        write_lock(path, others | new_entries)


def write_lock(path: Path, servers: dict[str, LockedServer]) -> None:
    text = json.dumps(
        msgspec.to_builtins(LockDocument(FORMAT, dict(sorted(servers.items())))), indent=2, ensure_ascii=False
    )
    # Escape invisible characters, so that a reviewer sees everything that a model would read.
    text = re.sub(r"[^\n -~]", lambda found: json.dumps(found[0])[1:-1] if is_hidden(found[0]) else found[0], text)
    write_atomically(path, f"{text}\n".encode())


def _find_pointer_lines(text: str) -> Iterator[tuple[str, int]]:
    """Yield the pointer and line of each member, and of each item that is an object or an array, in valid JSON."""
    steps: list[str | int | None] = []  # None stands for a key that is yet to come.
    line = 1
    for token in _TOKEN.findall(text):
        last = steps[-1] if steps else ""
        if token == "\n":
            line += 1
        elif token in "]}":
            steps.pop()
        elif token == ",":
            steps[-1] = last + 1 if isinstance(last, int) else None
        elif last is None or token in "[{":
            if last is None:
                steps[-1] = escape(json.loads(token))
            if not isinstance(last, str):
                yield "".join(f"/{step}" for step in steps), line
            if token in "[{":
                steps.append(0 if token == "[" else None)
