"""Collect events in memory for this command's checks, in a file for later, or both."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Self

from toolvet import __version__
from toolvet.core.errors import IncompleteError
from toolvet.core.trace.events import Header
from toolvet.core.trace.masking import Masker
from toolvet.core.wire import Event, Json

if TYPE_CHECKING:
    from toolvet.core.trace.writer import TraceWriter


class Trace:
    """Numbers events, and passes them to memory, a file and listeners. It is not thread-safe."""

    def __init__(
        self, masker: Masker | None = None, *, keep: bool = False, writer: "TraceWriter | None" = None
    ) -> None:
        """With no `writer` and without `keep`, events are only numbered and passed to the listeners."""
        self.masker = masker or Masker()
        self.events: list[Event] = []
        """The kept events, unmasked. Masking applies only to what is written."""
        self.listeners: list[Callable[[Event], None]] = []
        self.path = writer.file.path if writer else None
        self._keep = keep
        self._writer = writer
        self._seq = 0
        self._flush_scheduled = False

    @classmethod
    def in_memory(cls, masker: Masker | None = None) -> Self:
        return cls(masker, keep=True)

    @classmethod
    def to_file(
        cls,
        path: Path,
        *,
        command: str,
        seed: int | None = None,
        versions: Json | None = None,
        masker: Masker | None = None,
        rotate_bytes: int | None = None,
        keep_days: float | None = None,
    ) -> Self:
        from toolvet.core.trace.file import TraceFile
        from toolvet.core.trace.hash_chain import FORMAT
        from toolvet.core.trace.writer import TraceWriter

        masker = masker or Masker()
        header = Header(format=FORMAT, toolvet=__version__, command=command, seed=seed, versions=versions or {})
        return cls(masker, writer=TraceWriter(TraceFile(path), header, masker, rotate_bytes, keep_days))

    def emit(self, event: Event) -> None:
        """Record an event. It reaches the file at the next `flush`, or else on the event loop's next iteration."""
        event.seq = self._seq = self._seq + 1
        event.time = event.time or time()
        if self._keep:
            self.events.append(event)
        if self._writer:
            self._writer.add(event)
            if not self._flush_scheduled:
                self._flush_soon()
        for listener in self.listeners:
            listener(event)

    def flush(self) -> None:
        """Write the events so far, or raise `TraceError`."""
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        """Seal the file. Later events are not written."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _flush_soon(self) -> None:
        try:
            asyncio.get_running_loop().call_soon(self._flush_in_background)
            self._flush_scheduled = True
        except RuntimeError:
            self._flush_in_background()

    def _flush_in_background(self) -> None:
        self._flush_scheduled = False
        # No caller can handle an error here. The writer counts the lost events, and the next call's flush raises.
        with suppress(IncompleteError):
            self.flush()
