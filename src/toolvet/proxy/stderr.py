"""Pass a server's log on to our own standard error, where hosts look for it."""

import sys
from contextlib import suppress

from toolvet.text import visible
from toolvet.trace import Masker

_LONGEST_LINE = 2**16


class StderrRelay:
    """Prints a server's log with secrets masked. It waits for whole lines, so that no secret is split between reads."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._unfinished = b""

    def __call__(self, chunk: bytes) -> None:
        lines, newline, self._unfinished = (self._unfinished + chunk).rpartition(b"\n")
        if len(self._unfinished) > _LONGEST_LINE:
            lines, self._unfinished = lines + newline + self._unfinished, b""
        if lines:
            with suppress(OSError):
                text = lines.decode(errors="replace").replace("\r\n", "\n")
                print(visible(self._masker.text(text)), file=sys.stderr, flush=True)
