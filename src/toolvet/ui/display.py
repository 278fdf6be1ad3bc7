"""How the page shows a time, an error's message and the text in a form field."""

import re
import time
from datetime import datetime
from itertools import groupby
from textwrap import dedent

from markupsafe import Markup, escape

from toolvet.core.text import count

Time = float | datetime | str
"""Seconds since the epoch, a `datetime`, or ISO 8601 text."""

_UNITS_S = {"day": 86_400, "hour": 3_600, "minute": 60}


def format_moment(moment: Time) -> str:
    """Format a time in this machine's zone, and name the zone."""
    return f"{_to_datetime(moment):%Y-%m-%d %H:%M:%S %Z}"


def format_age(moment: Time) -> str:
    """Say how long ago something was, as in "2 days ago"."""
    seconds = time.time() - _to_datetime(moment).timestamp()
    ages = (f"{count(int(seconds // size), unit)} ago" for unit, size in _UNITS_S.items() if seconds >= size)
    return next(ages, "less than a minute ago")


def as_sentence(message: object) -> str:
    """Capitalize a message that was written to follow "error: ". One that starts with a name is left as it is."""
    text = str(message)
    return text[:1].upper() + text[1:] if text.partition(" ")[0].isalpha() else text


def split_message(message: str) -> list[tuple[bool, str]]:
    """Cut a message into runs of lines, each with whether it is indented."""
    runs = groupby(message.split("\n"), lambda line: line.startswith(" "))
    return [(is_indented, dedent("\n".join(lines))) for is_indented, lines in runs]


def split_commands(text: str) -> list[str]:
    """Cut text so that every second part is a command of toolvet, without its backticks."""
    return re.split(r"`(toolvet [^`]*)`", text)


def exact_text(text: str) -> Markup:
    """Escape text for a form field. Invisible characters are kept, so that the form sends the same text again."""
    return escape(text)


def _to_datetime(moment: Time) -> datetime:
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    return (moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment)).astimezone()
