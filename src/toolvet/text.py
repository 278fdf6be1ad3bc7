"""Show other people's text as text.

Whatever a server, an agent or a user wrote passes through `visible` before a person reads it,
so that it cannot move the cursor, reverse a line or hide a sentence.
"""

import re
import unicodedata
from collections.abc import Iterable

_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t]")
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cn", "Co", "Cs", "Zl", "Zp"})
# Letters and marks by category, yet drawn as nothing: fillers, the grapheme joiner and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]")


def is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES or _BLANK.match(character) is not None


def visible(text: str) -> str:
    """Spell out control and invisible characters. Line feeds and tabs stay."""
    return _NOT_PLAIN.sub(lambda found: ascii(found[0])[1:-1] if is_hidden(found[0]) else found[0], text)


def clip(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int = 200) -> str:
    """A short, inert excerpt that cannot start a line of its own."""
    return visible(clip(text, limit)).replace("\n", "\\n").replace("\t", " ")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing where no known word is close."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f' Did you mean "{one_line(nearest[0])}"?' if nearest else ""
