"""Read a trace file while it grows, each line once, and go on past lines that are damaged."""

from collections.abc import Iterator
from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.trace.reader import EventDecoder
from toolvet.core.wire import Event


class TraceFollower:
    """Remembers how far one trace file was read. Rotation renames a file, so each read is given its present path."""

    def __init__(self) -> None:
        self.damaged_lines: list[int] = []
        self.bytes_read = 0
        self._lines_read = 0
        self._decode = EventDecoder()

    def read_new(self, path: Path) -> Iterator[Event]:
        """Yield the events that were added since the last read. A line that is still unfinished waits for the next."""
        try:
            with path.open("rb") as file:
                file.seek(self.bytes_read)
                for line in file:
                    if not line.endswith(b"\n"):
                        return
                    self.bytes_read += len(line)
                    self._lines_read += 1
                    if event := self._decode_line(line.strip().removeprefix(b"\xef\xbb\xbf")):
                        yield event
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None

    def _decode_line(self, line: bytes) -> Event | None:
        try:
            return self._decode(line) if line else None
        except (ValueError, RecursionError):
            self.damaged_lines.append(self._lines_read)
            # The next line may repeat this one's message, and must not get an older one in its place.
            self._decode.forget_message()
            return None
