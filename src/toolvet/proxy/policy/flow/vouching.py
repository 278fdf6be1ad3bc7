"""Decide whether a trusted text names a destination. A whole value must match, never a part of a longer one."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

_HOST = r"(?:[^\W_][\w-]{0,62}\.){1,10}[^\W\d_]{2,24}|(?:\d{1,3}\.){3}\d{1,3}"
_LINK = re.compile(
    rf"""\b[a-z][a-z+.-]{{1,20}}://[^\s<>"'`]+|(?<![\w@./-])(?:{_HOST})(?::\d+)?(?:[/?][^\s<>"'`]*)?(?![\w@-]|\.\w)""",
    re.I,
)
_FILE_NAME = re.compile(r"[^/]+\.(?:txt|pdf|csv|json|html?|docx?|xlsx?|pptx?|png|jpe?g|ya?ml|log)", re.I)
_PLAIN_ADDRESS = re.compile(r"[\w.+-]+(?:@[\w.-]+)?")
_MIN_DIGITS = 5


class TrustedTexts:
    """The texts and patterns that can vouch for a destination in one task."""

    def __init__(self, texts: Sequence[str], known: Sequence[str]) -> None:
        """The first text is the user's request. `known` are the configured destinations, and may hold `*`."""
        self.request = texts[0]
        self.text = "\n".join(texts).casefold()
        self._lines = set(self.text.splitlines())
        self._known = [pattern.casefold() for pattern in known]

    def vouch_for(self, destination: str) -> bool:
        value = destination.strip().casefold()
        if _LINK.fullmatch(value):
            return self._vouch_for_link(value)
        # A wildcard must not match a second address, as in "a@evil.example, b@corp.example".
        if value in self._known or (_PLAIN_ADDRESS.fullmatch(value) and self._is_known(value)):
            return True
        if value.isdecimal() and len(value) < _MIN_DIGITS:  # "June 13" must not vouch for file 13.
            return value in self._lines or bool(re.search(rf"(?:#|\bid\W{{1,3}}|\bnumber ){value}\b", self.text))
        return _whole_value_pattern(value).search(self.text) is not None

    def _vouch_for_link(self, link: str) -> bool:
        """Whether a link is trusted. A trusted link covers all paths below it, so a bare host covers all its pages."""
        if (normalized := _normalize_link(link)) is None:
            return False
        trusted_links = filter(None, map(_normalize_link, links_in(self.text)))
        return self._is_known(normalized.partition("/")[0]) or any(map(normalized.startswith, trusted_links))

    def _is_known(self, value: str) -> bool:
        return any(fnmatchcase(value, pattern) for pattern in self._known)


def links_in(text: str) -> list[str]:
    links = (link.rstrip(".,;:!?)]") for link in _LINK.findall(text))
    return [link for link in links if not _FILE_NAME.fullmatch(link)]


def remove_values(values: Iterable[str], text: str) -> str:
    """Replace each whole occurrence of these values in the text by a space."""
    for value in values:
        text = _whole_value_pattern(value.strip()).sub(" ", text) if value.strip() and len(value) <= len(text) else text
    return text


def _whole_value_pattern(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w@+-])(?<!\w\.){re.escape(value)}(?![\w@-]|\.\w)", re.IGNORECASE)


def _normalize_link(link: str) -> str | None:
    """Return a link's host, port and path, ending in a slash, or None if programs would parse it differently."""
    try:
        parts = urlsplit(link if "://" in link else f"//{link}")
        port = f":{parts.port}" if parts.port not in (None, 80, 443) else ""
    except ValueError:
        return None
    if not parts.hostname or parts.username is not None or "\\" in link:
        return None
    path = posixpath.normpath(f"/{unquote(parts.path).lstrip('/')}").rstrip("/")
    return f"{parts.hostname.removeprefix('www.').rstrip('.')}{port}{path}/"
