"""Guess from a field's name what kind of value it holds, and a value that fits.

Every id is "1" and every name "sample", so a tool that looks a record up by one that it saw earlier finds it.
"""

from typing import Any

from toolvet.core.samples import SAMPLE_BY_FORMAT, SAMPLE_ID, SAMPLE_WORD
from toolvet.servers.operations.vocabulary import is_plural, words_of
from toolvet.servers.standins.shapes import AnswerShape, Kind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


_TIMES = _words("at date time timestamp datetime created updated modified since until expiration expires")
_URLS = _words("url uri href link self")
_TEXTS = _words("name title text description summary body message label slug login username path ref branch comment")
_STRINGS = _TIMES | _URLS | _TEXTS | _words(
    "id uuid key token type kind email sha hash arn color status state identifier version content code address "
    "locale language timezone region value format source reason"
)  # fmt: skip
_NUMBERS = _words("count total number size length index position order limit offset page amount price score iid")
_TRUE_FLAGS = _words("ok success successful succeeded active enabled valid done completed")
_FLAGS = _TRUE_FLAGS | _words("archived deleted disabled trashed private public truncated locked")
_FLAG_PREFIXES = _words("is has can should")
_UNFINISHED = _words("next cursor marker continuation offset more truncated")
_PROBLEMS = _words("error errors err warning warnings failure failures exception fault")
_LISTS = _words("nodes edges list children history ids")


def signals_trouble(name: str) -> bool:
    """Tell whether a value in this field would report an error, or send the server to fetch another page."""
    return not (_PROBLEMS | _UNFINISHED).isdisjoint(words_of(name))


def guess_kind(name: str, otherwise: Kind = "string") -> Kind:
    words = words_of(name) or ("",)
    if (words[0] in _FLAG_PREFIXES and len(words) > 1) or words[-1] in _FLAGS:
        return "boolean"
    if words[-1] in _NUMBERS:
        return "number"
    if words[-1] in _STRINGS or words[-1] in _UNFINISHED:
        return "string"
    return "list" if names_a_list(name) else otherwise


def names_a_list(name: str) -> bool:
    last = (words_of(name) or ("",))[-1]
    return is_plural(last) or last in _LISTS


def new_shape(name: str, kind: Kind) -> AnswerShape:
    """Return a shape of this kind. An object has an id and a name, and a list has one item."""
    if kind == "object":
        return AnswerShape("object", members={"id": AnswerShape("string"), "name": AnswerShape("string")})
    if kind == "list" and not signals_trouble(name):
        of_scalars = (words_of(name) or ("",))[-1] in ("ids", "names", "keys", "urls", "emails", "arns")
        return AnswerShape("list", members={0: new_shape(name, "string" if of_scalars else "object")})
    return AnswerShape(kind)


def guess_value(name: str, kind: Kind, origin: str) -> Any:
    """Return a value for a scalar. A URL leads back to `origin`, so that following it contacts no other host."""
    words = words_of(name) or ("",)
    if kind == "boolean":
        return words[-1] in _TRUE_FLAGS or words[-1] == "last"
    if kind == "number":
        return 0 if signals_trouble(name) or words[0] == "start" else 1
    if kind == "null":
        return None
    return "" if signals_trouble(name) else _guess_text(words[-1].removesuffix("s"), words[-1], origin)


def _guess_text(singular: str, word: str, origin: str) -> str:
    if word in _TIMES:
        return SAMPLE_BY_FORMAT["date-time"]
    if singular in _URLS:
        return f"{origin}/{SAMPLE_WORD}/{SAMPLE_ID}"
    if singular == "email":
        return SAMPLE_BY_FORMAT["email"]
    if singular in ("content", "base"):
        return "c2FtcGxl"  # It passes for text and for base64.
    # The id also parses as a number, as JSON and, in JavaScript, as a date.
    return SAMPLE_WORD if singular in _TEXTS else SAMPLE_ID
