"""Make untrusted text safe to display, and format small pieces of messages.

Whatever a server, an agent or a user wrote passes through `visible` before a person reads it, so that it cannot move
the cursor, reverse a line or hide a sentence.
"""

import re
import unicodedata
from collections.abc import Iterable

_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t]")
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cn", "Co", "Cs", "Zl", "Zp"})
# Unicode classes these as letters or marks, but they are invisible: fillers, the grapheme joiner, variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]")


def is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES or _BLANK.match(character) is not None


def visible(text: str) -> str:
    """Replace control and invisible characters by escape sequences. Line feeds and tabs are kept."""
    return _NOT_PLAIN.sub(lambda match: ascii(match[0])[1:-1] if is_hidden(match[0]) else match[0], text)


def clip(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int = 200) -> str:
    """Shorten text to a single line, with line breaks and control characters escaped."""
    return visible(clip(text, limit)).replace("\n", "\\n").replace("\t", " ")


def count(number: int, noun: str, plural: str = "") -> str:
    """Format a number with its noun, as in "1 tool" or "2 tools"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a suggestion to append to an error, or an empty string if no known word is close."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f' Did you mean "{one_line(nearest[0])}"?' if nearest else ""
