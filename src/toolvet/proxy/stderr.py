"""Pass a server's log on to our own standard error, where hosts look for it."""

import re
import sys
from contextlib import suppress

from toolvet.core.text import visible
from toolvet.core.trace import Masker

_MAX_LINE_BYTES = 2**16
_MAX_KEY_CHARACTERS = 2**14
_UNFINISHED_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?>(?:[^-]|-(?!----))*)\Z")


class StderrRelay:
    """Prints a server's log with secrets masked.

    It waits for a whole line, or for the whole of a private key, so that no secret is split between two reads.
    """

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._partial_line = b""
        self._partial_key = ""

    def __call__(self, chunk: bytes) -> None:
        lines, _, self._partial_line = (pending := self._partial_line + chunk).rpartition(b"\n")
        if len(self._partial_line) > _MAX_LINE_BYTES:
            lines, _, self._partial_line = pending.rpartition(b" ")
            if len(self._partial_line) > _MAX_LINE_BYTES:
                lines, self._partial_line = pending, b""
        if lines and (text := self._hold_back_key(lines.decode(errors="replace").replace("\r\n", "\n"))):
            with suppress(OSError):
                print(visible(self._masker.text(text)), file=sys.stderr, flush=True)

    def _hold_back_key(self, lines: str) -> str:
        """Return the text that can be printed, and keep a private key whose last line has yet to come."""
        text, self._partial_key = self._partial_key + lines, ""
        key = _UNFINISHED_KEY.search(text)
        if key is None or len(key[0]) > _MAX_KEY_CHARACTERS:
            return text
        self._partial_key = f"{key[0]}\n"
        return text[: key.start()].removesuffix("\n")
