"""Take keys out of what a service sends back, in a stream that may be cut at any byte.

Each spelling of a key is replaced by text of the same length, so lengths and byte ranges stay valid.
"""

from collections.abc import Iterator, Mapping
from urllib.parse import quote

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from toolvet.core.secrets.encodings import encoded_forms

_MIN_KEY_LENGTH = 8
_MIN_WORD_LENGTH = 16


class Redaction:
    """The spellings of some keys, each with its replacement."""

    def __init__(self, decoys: Mapping[str, str]) -> None:
        """`decoys` gives the decoy of each key."""
        replacements = {
            form: replacement.ljust(len(form), b"x")[: len(form)]
            for key, decoy in decoys.items()
            if not may_be_ordinary_text(key)
            for form, replacement in reversed([*zip(_spellings(key), _spellings(decoy), strict=False)])
        }
        self._forms, self._replacements = list(replacements), list(replacements.values())
        self._search = BytesAhoCorasick(self._forms, matchkind=MatchKind.LeftmostLongest).find_matches_as_indexes

    def __bool__(self) -> bool:
        return bool(self._forms)

    def apply(self, data: bytes) -> bytes:
        if not (self._forms and (matches := self._search(data))):
            return data
        redacted = bytearray(data)
        for form, start, end in matches:
            redacted[start:end] = self._replacements[form]
        return bytes(redacted)

    def settled_length(self, data: bytes) -> int:
        """Return how much of `data` can be redacted and passed on, whatever bytes come next."""
        settled = len(data)
        for form in self._forms:
            start = data.find(form[:1], max(len(data) - len(form) + 1, 0), settled)
            while start >= 0 and not form.startswith(data[start:]):
                start = data.find(form[:1], start + 1, settled)
            settled = settled if start < 0 else start
        if settled == len(data):
            return settled
        return next((start for _, start, end in self._search(data) if start < settled < end), settled)


class StreamRedactor:
    """Redacts one stream. It keeps back only bytes that may be the start of a key, so events are not delayed."""

    def __init__(self, redaction: Redaction) -> None:
        self._redaction = redaction
        self._kept = b""

    def feed(self, data: bytes, is_last: bool = False) -> bytes:
        data = self._kept + data
        settled = len(data) if is_last else self._redaction.settled_length(data)
        self._kept = data[settled:]
        return self._redaction.apply(data[:settled])


def may_be_ordinary_text(key: str) -> bool:
    """Tell whether a key is like "admin". Replacing that everywhere would damage the user's data."""
    return len(key) < _MIN_KEY_LENGTH or (key.isalpha() and len(key) < _MIN_WORD_LENGTH)


def _spellings(value: str) -> Iterator[bytes]:
    texts = (value, value.replace("/", "\\/"), quote(value), quote(value, safe=""), value.lower(), value.upper())
    yield from (text.encode(errors="replace") for text in texts)
    yield from encoded_forms(value.encode(errors="replace"))
