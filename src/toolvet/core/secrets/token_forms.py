"""The forms by which a token can be recognized without knowing its value.

Each form is a literal prefix and a pattern, so that a search can look for the prefixes first. A pattern is compiled
only when its prefix is found, because every command imports this module.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_ALPHANUMERIC = rb"[A-Za-z0-9]"
_TOKEN_CHAR = rb"[\w-]"
_WORD_START = rb"(?:(?<![\w-])|(?<=\\[nrt])|(?<=Proxy-)|(?<=proxy-))"

_WORD_OR_NUMBER = rb"(?:[A-Z]{2,8}|[A-Z]?[a-z]{0,15})\d{0,8}"
_NOT_WORDS_AND_NUMBERS = rb"(?!(?:%b[-_]){2,40}%b(?![\w-]))" % (_WORD_OR_NUMBER, _WORD_OR_NUMBER)
"""Rules out a name such as the branch `sk-1234-fix-login`. A random key mixes its letters and digits."""


class TokenForm(NamedTuple):
    """A prefix, and the pattern that matches from it. Where the pattern has a group, that alone is the secret."""

    prefix: bytes
    pattern: bytes


def _forms(patterns: dict[str, bytes]) -> list[TokenForm]:
    return [
        TokenForm(prefix.encode(), _WORD_START + re.escape(prefix.encode()) + rest)
        for prefixes, rest in patterns.items()
        for prefix in prefixes.split()
    ]


_ISSUER_FORMS = _forms(
    {
        "AKIA ASIA": rb"[A-Z0-9]{16}\b",
        "toolvet_": rb"[0-9a-f]{64}",
        "npm_ hf_ ntn_": _ALPHANUMERIC + rb"{30,}",
        "ghp_ gho_ ghu_ ghs_ ghr_ sk_live_ sk_test_ rk_live_ rk_test_ whsec_": _ALPHANUMERIC + rb"{16,}",
        "github_pat_ glpat- xoxa- xoxb- xoxc- xoxd- xoxe- xoxp- xoxr- xoxs- xapp- ya29. pypi-AgE": _TOKEN_CHAR
        + rb"{16,}",
        "AIza": _TOKEN_CHAR + rb"{35}",
        "sk-": _NOT_WORDS_AND_NUMBERS + rb"(?=[\w-]*\d)" + _TOKEN_CHAR + rb"{20,}",
        "sk_ rk_ rk-": rb"(?=[A-Za-z]*\d)" + _ALPHANUMERIC + rb"{20,}",
        "eyJ": _TOKEN_CHAR + rb"{8,}+\.eyJ" + _TOKEN_CHAR + rb"++\." + _TOKEN_CHAR + rb"*",
        "-----BEGIN": rb" [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?>(?:[^-\"]|-(?!----))*)(?:-----END [A-Z ]+-----)?",
    }
)
_CONTEXT_FORMS = [
    *_forms(
        {
            "Bearer bearer": rb" +((?=[\w.~+/-]*\d)[\w.~+/-]{16,}=*)",
            "Authorization authorization": (
                rb"\\?[\"']?: ?\\?[\"']?(?:Bearer|bearer|Basic|Token|token) +([\w.~+/-]{4,}=*)"
            ),
        }
    ),
    TokenForm(b"://", rb"://[^\s:/@\"]{0,128}+:([^\s/@\"]{1,256}+)@"),
]
TOKEN_FORMS = [*_ISSUER_FORMS, *_CONTEXT_FORMS]
"""The tokens of well-known issuers, and then the places in a header or a URL that hold a credential of any form."""


def find_issued_tokens(text: str) -> Iterator[str]:
    """Yield the tokens of well-known issuers in a short text, such as a configured value."""
    data = text.encode(errors="replace")
    for form in _ISSUER_FORMS:
        if form.prefix in data:
            yield from (token.decode() for token in re.findall(form.pattern, data))
