"""Write a trace file. It has one writer, holds only whole lines, and is never overwritten."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from toolvet.core.errors import IncompleteError, UsageError

_HEADER_PREFIX = b'{"type":"header"'
_DAY_S = 86_400
_DATE_SUFFIXES = re.compile(r"(?:\.\d{8}T\d{6}Z-[0-9a-f]{4})+$")


class TraceError(IncompleteError):
    """The trace cannot be written, so an action that must be recorded first must not happen."""


class TraceFile:
    """A trace file that is open for appending and locked against other writers."""

    def __init__(self, path: Path) -> None:
        """Open the file, and archive an earlier trace at this path.

        If that is still being written, use a dated name.
        """
        self.path = self._named_path = path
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
        archived, descriptor = _dated_path(self._named_path), self._descriptor
        with suppress(FileNotFoundError):  # Someone deleted the file, which must not stop the recording for good.
            self.path.rename(archived)
        while not self._open_and_lock():
            self.path = _dated_path(self._named_path)
        os.close(descriptor)
        self.size = 0
        return archived

    def delete_older_than(self, days: float) -> None:
        """Delete this trace's archived files that are older than `days`. Other files are left alone."""
        for archived in find_old_archives(self.path.parent, time.time() - days * _DAY_S):
            if undated_path(archived) == self._named_path:
                with suppress(OSError):
                    archived.unlink()

    def close(self) -> None:
        os.close(self._descriptor)


def undated_path(path: Path) -> Path:
    """Return the path that the user named for a trace, of which this may be an archived file."""
    return path.with_stem(_DATE_SUFFIXES.sub("", path.stem))


def find_old_archives(folder: Path, before: float) -> Iterator[Path]:
    """Yield the traces in a folder that have a dated name, were last written before that time, and are not in use."""
    for path in sorted(folder.glob("*Z-????*")):
        with suppress(OSError):
            if _DATE_SUFFIXES.search(path.stem) and path.stat().st_mtime < before and not is_being_written(path):
                yield path


def is_being_written(path: Path) -> bool:
    """Whether a process has this trace open. An idle proxy's trace can be older than any limit."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _dated_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}")
