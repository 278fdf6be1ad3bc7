"""Make untrusted text safe to display, and format small pieces of messages.

Whatever a server, an agent or a user wrote passes through `visible` before a person reads it, so that it cannot move
the cursor, reverse a line, hide a sentence or give a command to the CI service that reads the log.
"""

import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime

_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t]")
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cn", "Co", "Cs", "Zl", "Zp"})
# Unicode classes these as letters or marks, but they are invisible: fillers, the grapheme joiner, variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]")
# GitHub Actions, Azure Pipelines and TeamCity run such text in a job's log as a command.
_CI_COMMAND = re.compile(r"^[^\S\n]*::(?=[A-Za-z][\w-]*(?:::|\s|$))|##(?:vso|teamcity)?\[", re.MULTILINE)


def is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES or _BLANK.match(character) is not None


def visible(text: str) -> str:
    """Replace control and invisible characters by escape sequences, and escape CI commands.

    Line feeds and tabs are kept.
    """
    text = _NOT_PLAIN.sub(lambda match: ascii(match[0])[1:-1] if is_hidden(match[0]) else match[0], text)
    return _CI_COMMAND.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)


def printable_json(document: object) -> str:
    """Encode a JSON value, with escapes for all that a terminal or a CI service could act on. It decodes unchanged."""
    import json

    return _CI_COMMAND.sub(lambda match: f"\\u0023{match[0][1:]}", json.dumps(document, indent=2))


def clip(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int = 200) -> str:
    """Shorten text to a single line, with line breaks and control characters escaped."""
    return visible(clip(text, limit)).replace("\n", "\\n").replace("\t", " ")


def count(number: int, noun: str, plural: str = "") -> str:
    """Format a number with its noun, as in "1 tool" or "2 tools"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_percent(share: float, decimals: int = 0) -> str:
    """Format a share as a percentage. Only exactly 0 and 1 are shown as 0% and 100%."""
    step = 0.01 / 10**decimals
    if 0 < share < step:
        return f"<{step:.{decimals}%}"
    return f">{1 - step:.{decimals}%}" if 1 - step < share < 1 else f"{share:.{decimals}%}"


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"


def format_period(seconds: float) -> str:
    """Format a length of time in its two largest units, as in "2 h 5 min"."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24) if hours >= 48 else (0, hours)
    parts = [(days, "days"), (hours, "h"), (minutes, "min"), (whole_seconds, "s")]
    first = next((index for index, (number, _) in enumerate(parts) if number), None)
    if first is None:
        return "under 1 s"
    return " ".join(f"{number:,} {unit}" for number, unit in parts[first : first + 2] if number)


def format_utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a suggestion to append to an error, or an empty string if no known word is close."""
    from difflib import get_close_matches

    spellings = {each.casefold(): each for each in known}
    nearest = get_close_matches(word.casefold(), spellings, n=1)
    return f' Did you mean "{one_line(spellings[nearest[0]])}"?' if nearest else ""
