"""Pass a server's log on to our own standard error, where hosts look for it."""

import sys
from contextlib import suppress

from toolvet.core.text import visible
from toolvet.core.trace import Masker

_MAX_LINE_BYTES = 2**16


class StderrRelay:
    """Prints a server's log with secrets masked. It waits for whole lines, so that no secret is split between reads."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._partial_line = b""

    def __call__(self, chunk: bytes) -> None:
        lines, newline, self._partial_line = (self._partial_line + chunk).rpartition(b"\n")
        if len(self._partial_line) > _MAX_LINE_BYTES:
            lines, self._partial_line = lines + newline + self._partial_line, b""
        if lines:
            with suppress(OSError):
                text = lines.decode(errors="replace").replace("\r\n", "\n")
                print(visible(self._masker.text(text)), file=sys.stderr, flush=True)
