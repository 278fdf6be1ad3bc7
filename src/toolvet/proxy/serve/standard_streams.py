"""Provide this process's standard input and output as pipes that an event loop can wait on.

An MCP host passes pipes or sockets. A person may pass a file or a terminal, which a thread then copies to or from a
pipe.
"""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_FLUSH_S = 5


@contextmanager
def take_standard_streams() -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Yield stdin and stdout for the protocol's sole use. From then on, a stray `print` goes to stderr."""
    source, sink = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    writer = None
    if not _is_pipe(source):
        original, (source, feed_fd) = source, os.pipe()
        _start_copying(original, feed_fd)
    if not _is_pipe(sink):
        original, (drain_fd, sink) = sink, os.pipe()
        writer = _start_copying(drain_fd, original)
    with os.fdopen(source, "rb", buffering=0) as reader, os.fdopen(sink, "wb", buffering=0) as output:
        yield reader, output
    if writer:
        writer.join(_FLUSH_S)


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _start_copying(source: int, sink: int) -> threading.Thread:
    def copy() -> None:
        with suppress(OSError), os.fdopen(source, "rb", buffering=0) as reader, os.fdopen(sink, "wb") as output:
            while chunk := reader.read(2**16):
                output.write(chunk)
                output.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
