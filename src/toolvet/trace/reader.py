"""Read a trace back, one line at a time: while it grows, after a crash, and across rotations."""

from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from operator import or_
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json

from toolvet.errors import UsageError
from toolvet.trace.chain import FORMAT
from toolvet.trace.events import Header
from toolvet.wire import Event, Message


class NotATraceError(UsageError):
    pass


class _Format(Struct):
    format: int


def read(path: Path) -> Iterator[Event]:
    """Yield every complete event, beginning with the oldest rotated file that still exists."""
    decode = EventDecoder()
    for part in parts(path):
        for number, line, whole in lines(part):
            try:
                if line:
                    yield decode(line)
            except (ValueError, RecursionError) as error:
                if whole:
                    raise UsageError(
                        f"{part}, line {number}: this is not a trace event ({error}).\n"
                        f"`toolvet trace verify` says whether the file was altered."
                    ) from None


def parts(path: Path) -> list[Path]:
    """Return this file and the earlier files of the same trace, oldest first."""
    found = [path]
    while name := header_of(found[-1]).previous_file:
        earlier = path.with_name(Path(name).name or path.name)
        if earlier in found or not earlier.is_file():
            break
        found.append(earlier)
    return found[::-1]


def header_of(path: Path) -> Header:
    _, line, _ = next(lines(path), (1, b"", True))
    try:
        if (version := json.decode(line, type=_Format).format) > FORMAT:
            raise UsageError(f"{path} has trace format {version}, and this toolvet reads up to {FORMAT}. Upgrade it.")
        return json.decode(line, type=Header)
    except (DecodeError, UnicodeError, RecursionError):
        raise NotATraceError(f"{path}, line 1: this is not the header of a toolvet trace.") from None


def lines(path: Path) -> Iterator[tuple[int, bytes, bool]]:
    """Yield each line's number, its bytes, and whether it ends with a line feed."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                yield number, line.rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf"), line.endswith(b"\n")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


class EventDecoder:
    """Decodes a trace's lines. Pass them in order, because `"message": null` repeats the previous message."""

    def __init__(self) -> None:
        self._decode = json.Decoder(reduce(or_, kinds().values()), dec_hook=self._message).decode
        self._last: Message | None = None

    def __call__(self, line: bytes) -> Event:
        event: Event = self._decode(line)
        return event

    def _message(self, _: type, written: Any) -> Message:
        if written is not None:
            self._last = Message.parse(written.encode()) if isinstance(written, str) else Message.of(written)
        if self._last is None:
            raise ValueError("it repeats a message that is not there")
        return self._last


def kinds() -> dict[str, Any]:
    """Return every event class, keyed by its `type` tag."""
    for family in Path(__file__).parent.glob("*_events.py"):
        import_module(f"toolvet.trace.{family.stem}")
    return {kind.__struct_config__.tag: kind for kind in _subclasses(Event)}


def _subclasses(base: type[Event]) -> Iterator[Any]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
