"""Find secrets in bytes: the configured values in any encoding, and tokens in the forms that common providers use.

One pass looks for literal clues to all of them at once, and the full search runs only on data that holds a clue. So it
adds little to a call, and takes linear time on a huge reply.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from toolvet.core.secrets.encodings import FoundValue, ValueFinder, build_clue_search
from toolvet.core.secrets.token_forms import TOKEN_FORMS

MIN_SECRET_LENGTH = 4
_MIN_LINE_LENGTH = 20

_PREFIXES = [form.prefix for form in TOKEN_FORMS]
_find_prefixes = BytesAhoCorasick(_PREFIXES, matchkind=MatchKind.LeftmostLongest).find_matches_as_indexes
_compile_cached = cache(re.compile)


class SecretFinder:
    """Finds the given secrets, and any token of a known form."""

    def __init__(self, secrets: Iterable[str]) -> None:
        whole = sorted(secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH)
        lines = [line for secret in whole if "\n" in secret for line in _secret_lines(secret)]
        self._known = ValueFinder(secret.encode(errors="replace") for secret in (*whole, *lines))
        self._find_clues = build_clue_search([*_PREFIXES, *self._known.clues()])

    def may_contain(self, data: bytes) -> bool:
        """Check quickly whether the data could hold a secret."""
        return bool(self._find_clues(data))

    def find(self, data: bytes) -> Iterator[FoundValue]:
        """Yield each secret from left to right. Where two overlap, the second begins at the end of the first."""
        position = 0
        for start, end, value in sorted(
            [*self._known.find(data), *_find_tokens(data)], key=lambda found: (found.start, -found.end)
        ):
            if end > position:
                yield FoundValue(max(start, position), end, value)
                position = end


def _find_tokens(data: bytes) -> Iterator[FoundValue]:
    position = 0
    for form, start, _ in _find_prefixes(data):
        if start >= position and (match := _compile_cached(TOKEN_FORMS[form].pattern).match(data, start)):
            group = match.lastindex or 0
            yield FoundValue(*match.span(group), match[group])
            position = match.end(group)


def _secret_lines(secret: str) -> list[str]:
    """Return the lines of a key that are secrets by themselves, since a log prints each with its own prefix."""
    lines = map(str.strip, secret.splitlines())
    return [line for line in lines if len(line) >= _MIN_LINE_LENGTH and " " not in line]
