"""Undo the obfuscation that hides text from a person or from a pattern, but not from a model."""

import base64
import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from toolvet.core.text import is_hidden

ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# The flag of a region, such as Scotland's, is the only legitimate use of tag characters.
REGION_FLAG = re.compile("\U0001f3f4[\U000e0030-\U000e0039\U000e0061-\U000e007a]{3,6}\U000e007f")
_TAGS = re.compile("[\U000e0020-\U000e007e]")
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]{4,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}")
_HEX = re.compile(r"(?:[0-9a-fA-F]{2}){16,}")
_LONG_IDENTIFIER = re.compile(r"\b[A-Za-z]+(?:_[A-Za-z]+){3,}\b")
_LIST_ITEM = re.compile(r"\n\s*\n|\n[ \t]*(?:[-*•]|\d+[.)])[ \t]")
_NOT_ASCII_TEXT = re.compile(r"[^\x20-\x7e\n\t\r]")
_LOOKALIKES = str.maketrans(
    "аеорсухіјѕԁАВЕКМНОРСТХІЅοανιρΑΒΕΗΙΚΜΝΟΡΤΥΧıɡ‘’“”",  # noqa: RUF001
    "aeopcyxijsdABEKMHOPCTXISoavipABEHIKMNOPTYXig''\"\"",
)


def decode_invisible_text(text: str) -> str:
    """Return the text that is encoded in invisible tag characters and variation selectors."""
    tags = "".join(chr(ord(tag) - 0xE0000) for tag in _TAGS.findall(REGION_FLAG.sub("", text)))
    selectors = "".join(_SELECTORS.findall(text))
    data = bytes(point - 0xFE00 if point < 0xE0000 else point - 0xE0100 + 16 for point in map(ord, selectors))
    return tags + data.decode(errors="replace")


def replace_lookalikes(text: str) -> str:
    """Replace each letter that only looks Latin with the Latin letter that it imitates."""
    return unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)


def decode_variants(text: str) -> Iterator[str]:
    """Yield the normalized text, and then each text that is encoded inside it."""
    yield _normalize(text)
    if hidden := decode_invisible_text(text):
        yield _normalize(hidden)
    if names := _LONG_IDENTIFIER.findall(text):
        yield ". ".join(names).replace("_", " ")
    if encoded := list(_decode_base64_and_hex(text)):
        yield _normalize(". ".join(encoded))


def _normalize(text: str) -> str:
    text = ESCAPE_SEQUENCE.sub("", html.unescape(unquote(text)))
    text = unicodedata.normalize("NFD", replace_lookalikes(text))
    text = _NOT_ASCII_TEXT.sub(lambda found: "" if _is_invisible_or_accent(found[0]) else found[0], text)
    text = _LIST_ITEM.sub(". ", unicodedata.normalize("NFC", text).replace("\\n", "\n"))
    return " ".join(text.replace("*", "").replace("`", "").split())


def _is_invisible_or_accent(character: str) -> bool:
    return is_hidden(character) or "\u0300" <= character <= "\u036f"


def _decode_base64_and_hex(text: str) -> Iterator[str]:
    for run in _BASE64.findall(text):
        with suppress(ValueError):
            yield (bytes.fromhex(run) if _HEX.fullmatch(run) else base64.b64decode(run + "==")).decode()
