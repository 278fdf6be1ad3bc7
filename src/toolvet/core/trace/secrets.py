"""Find secrets in bytes: the configured values, and tokens in the forms that common providers use.

One pass looks for all literal prefixes at once, and a pattern runs only where its prefix was found. So the search adds
little to a call, and takes linear time on a huge reply.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache
from urllib.parse import quote, quote_plus

from ahocorasick_rs import BytesAhoCorasick, MatchKind

MIN_SECRET_LENGTH = 4

_ALPHANUMERIC = rb"[A-Za-z0-9]"
_TOKEN_CHAR = rb"[\w-]"
# Token prefixes, and the pattern that follows them. Where a pattern has a group, that alone is the secret.
_TOKEN_PATTERNS = {
    "AKIA ASIA": rb"[A-Z0-9]{16}\b",
    "toolvet_": rb"[0-9a-f]{64}",
    "ghp_ gho_ ghu_ ghs_ ghr_ npm_ hf_ ntn_": _ALPHANUMERIC + rb"{30,}",
    "sk_live_ sk_test_ rk_live_ whsec_": _ALPHANUMERIC + rb"{16,}",
    "github_pat_ glpat- xoxa- xoxb- xoxp- xoxr- xoxs- xapp- ya29. pypi-AgE": _TOKEN_CHAR + rb"{16,}",
    "AIza": _TOKEN_CHAR + rb"{35}",
    "sk-": rb"(?=[\w-]*\d)" + _TOKEN_CHAR + rb"{20,}",
    "eyJ": _TOKEN_CHAR + rb"{8,}+\.eyJ" + _TOKEN_CHAR + rb"++\." + _TOKEN_CHAR + rb"*",
    "-----BEGIN": rb" [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[^-\"]|-(?!----))*+(?:-----END [A-Z ]+-----)?",
    "Bearer bearer": rb" +((?=[\w.~+/-]*\d)[\w.~+/-]{16,}=*)",
    "Authorization authorization": rb"\\?[\"']?: ?\\?[\"']?(?:Bearer|bearer|Basic|Token|token) +([\w.~+/-]{4,}=*)",
}
_WORD_START = rb"(?:(?<![\w-])|(?<=\\[nrt])|(?<=Proxy-)|(?<=proxy-))"
_PREFIX_PATTERNS = [
    (prefix.encode(), _WORD_START + re.escape(prefix.encode()) + rest)
    for prefixes, rest in _TOKEN_PATTERNS.items()
    for prefix in prefixes.split()
] + [(b"://", rb"://[^\s:/@\"]{0,128}+:([^\s/@\"]{1,256}+)@")]

_compile_cached = cache(re.compile)


class SecretFinder:
    def __init__(self, secrets: Iterable[str]) -> None:
        known = {
            encoded.encode(): secret.encode()
            for secret in secrets
            if len(secret) >= MIN_SECRET_LENGTH
            for encoded in _encodings(secret)
        }
        self._known = list(known.values())
        needles = [*known, *(prefix for prefix, _ in _PREFIX_PATTERNS)]
        self._search = BytesAhoCorasick(needles, matchkind=MatchKind.LeftmostLongest).find_matches_as_indexes

    def may_contain(self, data: bytes) -> bool:
        """Check quickly whether the data could hold a secret. This is several times faster than `find`."""
        return bool(self._search(data))

    def find(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        """Yield the start, the end and the value of each secret, from left to right."""
        position = 0
        for needle, start, end in self._search(data):
            if needle < len(self._known):
                if end > position:
                    yield max(start, position), end, self._known[needle]
                    position = end
            elif start >= position and (
                match := _compile_cached(_PREFIX_PATTERNS[needle - len(self._known)][1]).match(data, start)
            ):
                secret = match.lastindex or 0
                yield *match.span(secret), match[secret]
                position = match.end(secret)


def _encodings(secret: str) -> set[str]:
    """Return the secret as it is, JSON-escaped, URL-encoded and in base64."""
    import json

    escaped = (json.dumps(secret, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False))
    return {secret, *escaped, quote(secret, safe=""), quote_plus(secret), b64encode(secret.encode()).decode()}
