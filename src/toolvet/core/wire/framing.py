"""Cut a byte stream into frames: lines for stdio, events for HTTP.

Every byte of a line comes back, valid JSON or not: a stray log line is evidence. Frames are cut before
they are decoded, because a read can end inside a character and a JSON string may hold U+2028.
"""

from collections.abc import Iterator

from msgspec import Struct

MAX_MESSAGE_BYTES = 128 * 2**20


class FrameTooLargeError(Exception):
    """A frame exceeds the size limit. The stream cannot be read further, as it would resume in mid-message."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        super().__init__(f"a message is larger than the limit of {limit / 2**20:g} MiB")


class LineFramer:
    """Cuts a stdio byte stream into lines."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes, without their LF."""
        *lines, rest = chunk.split(b"\n")
        if self._size + len(lines[0] if lines else rest) > self._limit:
            raise FrameTooLargeError(self._limit)
        if lines and self._parts:
            self._parts.append(lines[0])
            lines[0] = self.finish()
        if rest:
            self._parts.append(rest)
            self._size += len(rest)
        return lines

    def finish(self) -> bytes:
        """Return and clear the unfinished line. Call this at the end of the stream."""
        rest = b"".join(self._parts)
        self._parts, self._size = [], 0
        return rest


def as_line(raw: bytes) -> bytes:
    """Frame a message for stdio. Line breaks in JSON can only be white space, as in a pretty-printed HTTP body."""
    return (raw.replace(b"\r", b" ").replace(b"\n", b" ") if b"\n" in raw else raw) + b"\n"


class ServerSentEvent(Struct, frozen=True):
    """One block of an event stream. A keep-alive has only a comment, and a priming event only an id."""

    data: bytes | None = None
    event: str = "message"
    id: str | None = None
    retry_ms: int | None = None
    comment: str | None = None

    def encode(self) -> bytes:
        fields = {"": self.comment, "id": self.id, "retry": self.retry_ms}
        lines = [f"{name}: {value}".encode() for name, value in fields.items() if value is not None]
        if self.data is not None:
            lines.append(f"event: {self.event}".encode())
            lines += [b"data: " + line for line in self.data.splitlines() or [b""]]
        return b"\n".join(lines) + b"\n\n"


class EventFramer:
    """Reads `text/event-stream` as the HTML standard defines it: lines end in CRLF, LF or a lone CR."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._lines = LineFramer(limit)
        self._after_cr = False
        self._first_line = True
        self._start_block()

    def _start_block(self) -> None:
        self._data: list[bytes] = []
        self._size = 0
        self._fields: dict[bytes, str] = {}

    def feed(self, chunk: bytes) -> Iterator[ServerSentEvent]:
        if not chunk:
            return
        continues_crlf, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        if continues_crlf:
            chunk = chunk.removeprefix(b"\n")
        for line in self._lines.feed(chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if self._first_line:
                line, self._first_line = line.removeprefix(b"\xef\xbb\xbf"), False
            if line:
                self._read_field(line)
            elif self._data or self._fields:
                yield self._finish_block()

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
            self._size += len(line)
            if self._size > self._limit:
                raise FrameTooLargeError(self._limit)
        elif (
            name in (b"", b"event")
            or (name == b"id" and b"\0" not in value)
            or (name == b"retry" and value.isdigit() and len(value) < 16)
        ):
            self._fields[name] = value.decode(errors="replace")

    def _finish_block(self) -> ServerSentEvent:
        data, fields = self._data, self._fields
        self._start_block()
        return ServerSentEvent(
            data=b"\n".join(data) if data else None,
            event=fields.get(b"event") or "message",
            id=fields.get(b"id"),
            retry_ms=int(fields[b"retry"]) if b"retry" in fields else None,
            comment=fields.get(b""),
        )
