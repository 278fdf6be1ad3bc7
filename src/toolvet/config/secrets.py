"""Decide which configured values are secrets.

A secret is masked wherever it appears, also in a server's replies. So both mistakes do harm: a missed token is written
to a trace, and masking `debug` or `/srv/data` garbles the evidence. A value's name is considered first, and its form
second.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote

from toolvet.core.secrets.token_forms import find_issued_tokens

MIN_LENGTH = 4

_SECRET_WORDS = frozenset(
    {"auth", "authorization", "bearer", "cookie", "credential", "credentials", "jwt", "key", "keys", "pass", "pat"}
    | {"pw", "pwd", "secrets", "sig", "signature"}
)
_SECRET_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey")
_NON_SECRET_LAST_WORDS = frozenset(
    {"algorithm", "dir", "enabled", "endpoint", "env", "file", "header", "host", "id", "limit", "method", "mode"}
    | {"name", "path", "port", "provider", "scheme", "scope", "scopes", "ttl", "type", "uri", "url", "user", "var"}
)
"""A name that ends in one of these words, such as TOKEN_FILE or AUTH_MODE, does not hold a secret."""
_KEYWORD_VALUES = frozenset(
    {"true", "false", "none", "null", "auto", "enabled", "disabled", "basic", "bearer", "oauth"}
)

# These patterns are not compiled here: most runs need few of them, and every command imports this module.
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PATH = r"(?:~|\.\.?)?/[^+=]*|[\w./-]+\.[a-z]{2,6}"
_HARMLESS_VALUE = r"[A-Za-z ,._-]{0,24}|[\d.,:TZ+-]+[a-z]{0,3}|[a-z]+(?:-[a-z]+)*-?v?[\d.]{1,8}|[\w.-]+:\d+"
_SCHEME = r"(?i)^(?:bearer|basic|token|apikey)\s+"
_NAME_VALUE_PAIR = (
    r"""(?<![\w.-])([\w.-]+)["']?(?:=|:(?!//))\s*["']?((?i:bearer |basic |token )?[^\s"';&=]+=*(?![^\s"';&]))"""
)
_URL = r"(?<![\w+.-])[\w+.-]+://(?:([^/?#\s]*)@)?[^/?#\s]*(\S*)"


def find_in_setting(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in an environment variable or a header."""
    if is_secret_name(name) or (re.search(_RANDOM, value) and not _is_url_or_path(value)):
        yield from _as_secret(value)
    yield from find_in_text(value)


def find_in_variable(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in a value that the user kept out of the file. It is one unless it is clearly harmless."""
    if not (_is_url_or_path(value) or re.fullmatch(_HARMLESS_VALUE, value)):
        yield from _as_secret(value)
    yield from find_in_setting(name, value)


def find_in_arguments(words: Sequence[str]) -> frozenset[str]:
    """Return the secrets in the words of a command line."""
    return _scan_arguments_cached(tuple(words))


@lru_cache(maxsize=4096)
def _scan_arguments_cached(words: tuple[str, ...]) -> frozenset[str]:
    """Cache the result, because it is needed for every server each time that any one server is started."""
    return frozenset(_scan_arguments(words))


def _scan_arguments(words: Sequence[str]) -> Iterator[str]:
    for flag, value in pairwise(words):
        if re.fullmatch(r"--?[\w-]+", flag) and is_secret_name(flag) and not value.startswith("-"):
            yield from _as_secret(value)
    for word in words:
        yield from find_in_text(word)
        if " -" in word:  # The script of `sh -c`.
            yield from _scan_arguments([each.strip("'\"") for each in word.split()])


def find_in_text(text: str) -> Iterator[str]:
    """Yield the secrets inside longer text: tokens of well-known issuers, `password=...`, and parts of URLs."""
    yield from find_issued_tokens(text)
    for name, value in re.findall(_NAME_VALUE_PAIR, text):
        if is_secret_name(name):
            yield from _as_secret(value)
    for userinfo, rest in re.findall(_URL, text):
        user, _, password = userinfo.partition(":")
        random_parts = [
            part for part in (user, *re.split(r"[/?&=#]", rest)) if re.search(_RANDOM, part) and "@" not in part
        ]
        for part in (password, *random_parts):
            yield from (form for form in (part, unquote(part)) if len(form) >= MIN_LENGTH and "${" not in form)


def mask(text: str, secrets: Iterable[str]) -> str:
    """Return the text with each secret replaced by `***`."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _as_secret(value: str) -> Iterator[str]:
    """Yield the value as one secret, unless it is too short, a keyword, a path or an unexpanded variable.

    A scheme is removed first: `Bearer abc` gives `abc`, which is how a server would echo it.
    """
    value = re.sub(_SCHEME, "", value.strip())
    is_file = re.fullmatch(_PATH, value) and "/" in value and not re.search(_RANDOM, value)
    if len(value) >= MIN_LENGTH and value.lower() not in _KEYWORD_VALUES and not is_file and "${" not in value:
        yield value


def _is_url_or_path(value: str) -> bool:
    return "://" in value or re.fullmatch(_PATH, value) is not None


def is_secret_name(name: str) -> bool:
    """Return whether the name of a variable, a header or an option suggests that its value is a secret."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or words[-1] in _NON_SECRET_LAST_WORDS or words[0] == "no" or name == "PWD":
        return False
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)
