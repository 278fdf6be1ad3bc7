"""Find the links in a text, and compare links by their parsed parts.

We do not know whether a text will be shown as Markdown, as HTML or as plain text that a program turns into links. So a
link in any of these readings counts.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import urlsplit

from toolvet.core.conditions.network import normalize_path

_MAX_MARKDOWN_CHARACTERS = 100_000

_SCHEME = r"[a-z][a-z+]{1,20}:"
_HOST = r"(?:[^\W_][\w-]{0,62}+\.){1,126}(?:xn--[a-z\d-]{2,59}|[^\W\d_]{2,24})|(?:\d{1,3}\.){3}\d{1,3}"
_REST = r"(?:(?!\]\(|https?://)[^\s<>\"'`])"
_WITH_SLASHES = rf"(?:(?<![a-z]){_SCHEME}|(?<![\w/:]))//(?:[^\s/<>\"]{{0,256}}@)?(?=[^\s/]){_REST}+"
_WITHOUT_SLASHES = rf"(?<![a-z])(?:mailto|xmpp|sms|tel|https?):(?=[^\s*_]){_REST}+"
_BARE_HOST = rf"(?<![\w/])(?<!\w[.@-])_*+(?:{_HOST})(?![^\W_]|[.-][^\W_]|[\w.+'-]{{0,64}}@)(?::\d+)?(?:[/?]{_REST}*)?"
LINK = re.compile(f"{_WITH_SLASHES}|{_WITHOUT_SLASHES}|{_BARE_HOST}", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^/?:]+\.(?:txt|pdf|csv|json|html?|docx?|xlsx?|pptx?|png|jpe?g|ya?ml|log)", re.IGNORECASE)
_ABSOLUTE = re.compile(r"[a-z][a-z\d+.-]*:|[/\\]{2}", re.IGNORECASE)
_LINK_ATTRIBUTES = frozenset({"action", "background", "data", "formaction", "href", "ping", "poster", "src", "srcset"})


class Link(NamedTuple):
    """The parts of a link that decide what it fetches."""

    scheme: str
    """Empty for http and https, which a link may leave out."""
    host: str
    """With the port, unless that is a default one."""
    path: str
    """Decoded, and ending in a slash."""
    query: str

    def covers(self, other: "Link") -> bool:
        """Whether trust in this link extends to another.

        A bare host covers all its pages. A page covers those below it, but no other query: a query can carry data
        away, or select somebody else's document.
        """
        if (self.scheme, self.host) != (other.scheme, other.host):
            return False
        if self.query:
            return self.path == other.path and other.query in ("", self.query)
        return self.path == "/" or (other.path.startswith(self.path) and not other.query)


def parse_link(text: str) -> Link | None:
    """Parse a link. Returns None if it names no host, or if programs would parse it in different ways."""
    if "\\" in text or " " in text or not text.isprintable():
        return None
    try:
        parts = urlsplit(_trim(text) if re.match(rf"(?:{_SCHEME})?//", text, re.IGNORECASE) else f"//{_trim(text)}")
        port = f":{parts.port}" if parts.port not in (None, 80, 443) else ""
        path = normalize_path(parts.path)
    except ValueError:
        return None
    if not parts.hostname or parts.username is not None:
        return None
    scheme = "" if parts.scheme in ("http", "https") else parts.scheme
    return Link(scheme, parts.hostname.removeprefix("www.").rstrip(".") + port, f"{path.rstrip('/')}/", parts.query)


def is_link(text: str) -> bool:
    """Whether a whole value is written as a link."""
    return bool(re.match(rf"(?:{_SCHEME})?//", text, re.IGNORECASE) or LINK.fullmatch(text)) and not (
        _FILE_NAME.fullmatch(text)
    )


def links_in(text: str) -> list[str]:
    """Return every link that a reader of this text could be offered, in plain text, Markdown or HTML."""
    return list(dict.fromkeys([*written_links(text), *written_links(_unescape(text)), *_markup_links(text)]))


def written_links(text: str) -> Iterator[str]:
    """Yield the links that stand in a text as such. An e-mail address or a file's name is not a link."""
    text, position = text.replace("&amp;", "&"), 0
    while match := LINK.search(text, position):
        link = _up_to_closing_bracket(match[0])
        position = match.start() + len(link)
        if not _FILE_NAME.fullmatch(link := _trim(link)):
            yield link


def _up_to_closing_bracket(link: str) -> str:
    """Cut a link at a bracket in its path that closes one before the link. A host is never cut."""
    depth, path_start = 0, link.find("/", link.find("//") + 2)
    for bracket in re.finditer(r"[()]", link):
        depth += 1 if bracket[0] == "(" else -1
        if depth < 0 <= path_start < bracket.start():
            return link[: bracket.start()]
    return link


def _trim(link: str) -> str:
    """Remove the punctuation and the Markdown emphasis around a link."""
    return link.lstrip("_").rstrip(".,;:!?)]*_~|")


def _unescape(text: str) -> str:
    """Undo the escapes of HTML and Markdown, and fold the characters that a browser folds in a host name."""
    unescaped = re.sub(r"&#\w{1,8};?|&\w{1,32};", lambda entity: html.unescape(entity[0]), text)
    text = re.sub(r"\\([!-/:-@\[-`{-~])|[\u00ad\u200b-\u200d\u2060\ufeff]", r"\1", unescaped)
    return unicodedata.normalize("NFKC", text)


def _markup_links(text: str) -> Iterator[str]:
    """Yield the absolute targets of Markdown's links and images and of HTML's attributes, as a browser reads them."""
    readings = [text] if "<" in text else []
    if ("](" in text or "]:" in text) and len(text) <= _MAX_MARKDOWN_CHARACTERS:
        from markdown_it import MarkdownIt

        readings.append(MarkdownIt().render(text))
    for reading in readings:
        parser = _LinkAttributeParser()
        parser.feed(reading.replace("<![", "<!-["))  # The parser raises on a marked section that it does not know.
        yield from filter(_ABSOLUTE.match, parser.targets)


class _LinkAttributeParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value and name in _LINK_ATTRIBUTES:
                targets = value.split() if name in ("srcset", "ping") else [re.sub(r"[\t\r\n]", "", value).strip()]
                self.targets += map(_trim, targets)
