"""Find known values in data, however a program encoded them on the way.

An encoding with one spelling, such as hex, becomes one more string to search for. An encoding with many spellings, such
as percent-encoding, is undone in the data instead, and a match is traced back to its place in the original bytes.
"""

import json
import re
from base64 import b32encode, b64encode, urlsafe_b64encode
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

_MIN_DISTINCT_BYTES = 8
"""The encoded fragments of a shorter value would occur by chance."""
_FRAGMENT_BYTES = 10
_ESCAPE_CLUES = (b"\\u00", b"\\/", *(b"%" + bytes([digit]) for digit in b"0123456789ABCDEFabcdef"))


class FoundValue(NamedTuple):
    """Where a value stands in the data, and the value itself, decoded."""

    start: int
    end: int
    value: bytes


class _Decoding(NamedTuple):
    """One step that undoes an encoding. `decode` turns each match of `escapes` into `width` bytes."""

    escapes: re.Pattern[bytes]
    width: int
    decode: Callable[[bytes], bytes]

    def original_positions(self, encoded: bytes) -> Callable[[int], int]:
        """Return a function from the position of a decoded byte to the position at which its encoded form begins."""
        positions, shifts = [], [0]
        for match in self.escapes.finditer(encoded):
            positions.append(match.start() - shifts[-1] + self.width - 1)
            shifts.append(shifts[-1] + len(match[0]) - self.width)
        return lambda position: position + shifts[bisect_left(positions, position)]


_JSON_ESCAPE = re.compile(rb"\\{1,4}(?:/|u00([0-7][0-9A-Fa-f]))")
_JSON = _Decoding(
    _JSON_ESCAPE, 1, lambda data: _JSON_ESCAPE.sub(lambda found: bytes([int(found[1] or b"2f", 16)]), data)
)
_PERCENT = _Decoding(re.compile(rb"%[0-9A-Fa-f]{2}"), 1, unquote_to_bytes)
_LINE_BREAK = re.compile(rb"\\[nr]|[\r\n]")
_LINE_BREAKS = _Decoding(_LINE_BREAK, 0, lambda data: _LINE_BREAK.sub(b"", data))
_SEPARATORS = _Decoding(re.compile(rb"[. ]"), 0, lambda data: data.translate(None, b". "))
# A URL inside another URL's query is percent-encoded twice.
_DECODINGS = (_JSON, _PERCENT, _PERCENT, _LINE_BREAKS)


class ValueFinder:
    """Finds values as they are, escaped, reversed, in hex, in base64 or base32 at any offset, and across lines.

    With `loose`, it also ignores case, spaces and dots, so it finds a value that was spread over the labels of a host
    name. That suits decoys, which are long and random. An ordinary password would then be found in ordinary text.
    """

    def __init__(self, values: Iterable[bytes], *, loose: bool = False) -> None:
        self._loose = loose
        self._decodings = (*_DECODINGS, _SEPARATORS) if loose else _DECODINGS
        values = [value for value in values if value]
        forms = {form.lower() if loose else form: value for value in values for form in encoded_forms(value)}
        # One value may be another's encoding, and must then be reported as itself.
        forms |= {value.lower() if loose else value: value for value in values}
        self._forms, self._values = list(forms), list(forms.values())
        self._search = BytesAhoCorasick(self._forms, matchkind=MatchKind.LeftmostLongest).find_matches_as_indexes
        self._find_clues = build_clue_search(self.clues())

    def clues(self) -> list[bytes]:
        """Return strings of which data must hold one for `find` to be worth running, unless the finder is `loose`.

        A line break leaves one end of a value whole, so both ends of each form are clues.
        """
        ends = {end for form in self._forms for end in (form[:_FRAGMENT_BYTES], form[-_FRAGMENT_BYTES:])}
        return [*ends, *_ESCAPE_CLUES] if ends else []

    def find(self, data: bytes) -> list[FoundValue]:
        """Return the occurrences from left to right. They can overlap, and one can be reported twice."""
        return sorted(self._find(data, self._decodings), key=lambda found: (found.start, -found.end))

    def _find(self, data: bytes, decodings: tuple[_Decoding, ...]) -> list[FoundValue]:
        if not (self._forms and (self._loose or self._find_clues(data))):
            return []
        matches = self._search(data.lower() if self._loose else data)
        found = [FoundValue(start, end, self._values[form]) for form, start, end in matches]
        while decodings and not decodings[0].escapes.search(data):
            decodings = decodings[1:]
        if decodings and (deeper := self._find(decodings[0].decode(data), decodings[1:])):
            step, position = decodings[0], decodings[0].original_positions(data)
            # What was removed just after a value is not part of it.
            end_of = position if step.width else lambda end: position(end - 1) + 1
            found += [FoundValue(position(start), end_of(end), value) for start, end, value in deeper]
        return found


def build_clue_search(clues: list[bytes]) -> Callable[[bytes], list[tuple[int, int, int]]]:
    """Return a search for short strings. It runs on every message, so it uses the fastest kind of automaton."""
    # With a leftmost match kind, the library skips ahead with vector instructions where the clues are few.
    search = BytesAhoCorasick(clues, matchkind=MatchKind.LeftmostLongest, implementation=Implementation.DFA)
    return search.find_matches_as_indexes


def encoded_forms(value: bytes) -> Iterator[bytes]:
    """Yield the value in each encoding that has only one spelling."""
    from html import escape

    text = value.decode(errors="replace")
    yield from (json.dumps(text, ensure_ascii=ascii_only)[1:-1].encode() for ascii_only in (True, False))
    yield from (escape(text).encode(), escape(text, quote=False).encode(), value.replace(b" ", b"+"), b64encode(value))
    if len(value) >= _MIN_DISTINCT_BYTES:
        yield from (value[::-1], value.hex().encode(), value.hex().upper().encode(), urlsafe_b64encode(value))
        yield from _at_each_offset(value, b64encode, group_bytes=3, character_bits=6)
        yield from _at_each_offset(value, urlsafe_b64encode, group_bytes=3, character_bits=6)
        for form in _at_each_offset(value, b32encode, group_bytes=5, character_bits=5):
            yield from (form, form.lower())


def _at_each_offset(
    value: bytes, encode: Callable[[bytes], bytes], group_bytes: int, character_bits: int
) -> Iterator[bytes]:
    """Yield, for each place within a group of bytes, the encoded characters that depend on the value alone."""
    for offset in range(group_bytes):
        first, last = -(-offset * 8 // character_bits), (offset + len(value)) * 8 // character_bits
        yield encode(bytes(offset) + value)[first:last]
