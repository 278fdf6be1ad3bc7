"""Write a trace file. It has one writer, holds only whole lines, and is never overwritten."""

import fcntl
import os
import time
from contextlib import suppress
from glob import escape
from pathlib import Path

from toolvet.core.errors import IncompleteError, UsageError

_HEADER_PREFIX = b'{"type":"header"'
_DAY_S = 86_400


class TraceError(IncompleteError):
    """The trace cannot be written, so an action that must be recorded first must not happen."""


class TraceFile:
    """A trace file that is open for appending and locked against other writers."""

    def __init__(self, path: Path) -> None:
        """Open the file, and archive an earlier trace at this path.

        If that is still being written, use a dated name.
        """
        self.path = path
        self.size = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            while not self._open_and_lock():
                self.path = _dated_path(path)
            if os.fstat(self._descriptor).st_size:
                self._require_trace_header()
                self.archive()
        except OSError as error:
            raise UsageError(f"cannot write the trace {path}: {error.strerror}") from None

    def _open_and_lock(self) -> bool:
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        return True

    def _require_trace_header(self) -> None:
        if os.pread(self._descriptor, len(_HEADER_PREFIX), 0) != _HEADER_PREFIX:
            self.close()
            raise UsageError(f"{self.path} exists and is not a trace. It was left alone: name another file.")

    def append(self, lines: bytes) -> None:
        """Append all of these lines, or none of them if the write fails, as on a full disk."""
        try:
            written = os.write(self._descriptor, lines)
            while written < len(lines):
                written += os.write(self._descriptor, memoryview(lines)[written:])
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self.size)
            raise TraceError(f"cannot write the trace {self.path}: {error.strerror}") from None
        self.size += written

    def archive(self) -> Path:
        """Rename the file to a dated name, which is returned, and begin an empty one under the old name."""
        archived, descriptor = self.path.rename(_dated_path(self.path)), self._descriptor
        while not self._open_and_lock():
            self.path = _dated_path(self.path)
        os.close(descriptor)
        self.size = 0
        return archived

    def delete_older_than(self, days: float) -> None:
        """Delete this trace's archived files that are older than `days`. Other files are left alone."""
        pattern = f"{escape(self.path.stem)}.{'[0-9]' * 8}T{'[0-9]' * 6}Z-????{escape(self.path.suffix)}"
        for archived in self.path.parent.glob(pattern):
            with suppress(OSError):
                if archived.stat().st_mtime < time.time() - days * _DAY_S:
                    archived.unlink()

    def close(self) -> None:
        os.close(self._descriptor)


def _dated_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}")
