"""Read a trace back, one line at a time: while it grows, after a crash, and across rotations."""

from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from operator import or_
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json

from toolvet.core.errors import UsageError
from toolvet.core.trace.events import Header
from toolvet.core.trace.hash_chain import FORMAT
from toolvet.core.wire import Event, Message


class NotATraceError(UsageError):
    pass


class _TraceFormat(Struct):
    """The part of a trace's header that is read first, to recognise one that a later release wrote."""

    format: int


def read(path: Path) -> Iterator[Event]:
    """Yield every complete event, beginning with the oldest rotated file that still exists."""
    decode = EventDecoder()
    for trace_file in trace_files(path):
        for number, line, is_complete in read_lines(trace_file):
            try:
                if line:
                    yield decode(line)
            except (ValueError, RecursionError) as error:
                if is_complete:
                    raise UsageError(
                        f"{trace_file}, line {number}: this is not a trace event ({error}).\n"
                        f"`toolvet trace verify` says whether the file was altered."
                    ) from None


def trace_files(path: Path) -> list[Path]:
    """Return this file and the earlier files of the same trace, oldest first."""
    files = [path]
    while name := read_header(files[-1]).previous_file:
        earlier = path.with_name(Path(name).name or path.name)
        if earlier in files or not earlier.is_file():
            break
        files.append(earlier)
    return files[::-1]


def read_header(path: Path) -> Header:
    _, line, _ = next(read_lines(path), (1, b"", True))
    try:
        if (version := json.decode(line, type=_TraceFormat).format) > FORMAT:
            raise UsageError(f"{path} has trace format {version}, and this toolvet reads up to {FORMAT}. Upgrade it.")
        return json.decode(line, type=Header)
    except (DecodeError, UnicodeError, RecursionError):
        raise NotATraceError(f"{path}, line 1: this is not the header of a toolvet trace.") from None


def read_lines(path: Path) -> Iterator[tuple[int, bytes, bool]]:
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
        self._decode = json.Decoder(reduce(or_, event_classes().values()), dec_hook=self._decode_message).decode
        self._last_message: Message | None = None

    def __call__(self, line: bytes) -> Event:
        event: Event = self._decode(line)
        return event

    def forget_message(self) -> None:
        self._last_message = None

    def _decode_message(self, _: type, value: Any) -> Message:
        if value is not None:
            self._last_message = Message.parse(value.encode()) if isinstance(value, str) else Message.of(value)
        if self._last_message is None:
            raise ValueError("it repeats a message that is not there")
        return self._last_message


def event_classes() -> dict[str, Any]:
    """Return every event class, keyed by its `type` tag."""
    for module_file in Path(__file__).parent.glob("*_events.py"):
        import_module(f"toolvet.core.trace.{module_file.stem}")
    return {event_class.__struct_config__.tag: event_class for event_class in _subclasses(Event)}


def _subclasses(base: type[Event]) -> Iterator[Any]:
    for event_class in base.__subclasses__():
        yield event_class
        yield from _subclasses(event_class)
