"""Tell the values that vary from run to run, such as fresh ids and the time, from real differences in a text.

The rules are strict where a mistake would hide a change: numbers, words, and codes in capitals such as an IBAN never
vary by themselves.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from time import time
from typing import NamedTuple

from toolvet.core.trace import PLACEHOLDER

_MIN_ID_LENGTH = 8
_YEAR_S = 366 * 86_400
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = rf"\d{{4}}-\d\d-\d\d|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}}"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? "
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = re.compile(rf"(?:{_WEEKDAY})?(?:{_DATE})(?:(?:T|,? |,? at ){_CLOCK})?|(?<!\d)\d\d:\d\d:\d\d(?:\.\d+)?")
_SECONDS = re.compile(r"\d:\d\d:\d\d")
_LOOPBACK_PORT = re.compile(r"(?:127\.0\.0\.1|localhost):\d{4,5}")
# Text that is JSON itself holds escapes such as \n, whose letter is no part of the word after it.
_WORD = re.compile(rf"(?:(?<=\\[nrt])|(?<![\w\\-]))[\w-]{{{_MIN_ID_LENGTH},}}(?:\.\d+)?", re.ASCII)
_HEX = re.compile(r"[0-9a-f-]+|[0-9A-F]{8}(?:-[0-9A-F]{4}){0,3}(?:-[0-9A-F]{12})?|[0-7][0-9A-HJKMNP-TV-Z]{25}")
_EPOCH = re.compile(r"(\d{10})(?:\d{3}){0,3}(?:\.\d+)?")


class ChangedValue(NamedTuple):
    """A value of the recording, and the one that stands in its place now."""

    recorded: str
    live: str
    is_id: bool = False
    """An id must be replaced by the same one wherever it stands. A time need not."""


_Rule = tuple[re.Pattern[str], Callable[[str, str], ChangedValue | None]]


class TextComparer:
    """Compares a recorded text with a live one. Matches of the `ignored` patterns may differ too."""

    def __init__(self, ignored: Sequence[str] = ()) -> None:
        self._rules: list[_Rule] = [
            *((re.compile(pattern), ChangedValue) for pattern in ignored),
            (PLACEHOLDER, ChangedValue),
            (_TIME, _changed_time),
            (_LOOPBACK_PORT, ChangedValue),
            (_WORD, _changed_word),
        ]

    def compare(self, recorded: str, live: str) -> Iterator[ChangedValue | tuple[str, str]]:
        """Yield each value that varies, and as a plain pair each part of the two texts that really differs."""
        return _compare(recorded, live, self._rules)


def _compare(recorded: str, live: str, rules: Sequence[_Rule]) -> Iterator[ChangedValue | tuple[str, str]]:
    if recorded == live:
        return
    if not rules:
        yield recorded, live
        return
    (pattern, explain), later_rules = rules[0], rules[1:]
    old, new = _split(pattern, recorded), _split(pattern, live)
    if len(old) != len(new):
        yield from _compare(recorded, live, later_rules)
        return
    for number, parts in enumerate(zip(old, new, strict=True)):
        if number % 2 and parts[0] != parts[1] and (changed := explain(*parts)):
            yield changed
        else:
            yield from _compare(*parts, later_rules)


def _split(pattern: re.Pattern[str], text: str) -> list[str]:
    """Cut a text so that the matches are at the odd positions, whatever groups the pattern has."""
    cuts = [0, *(cut for match in pattern.finditer(text) if match[0] for cut in match.span()), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


def _changed_time(recorded: str, live: str) -> ChangedValue | None:
    """A time with seconds comes from a clock. A date without them does only if it is today's, in some time zone."""
    days = [datetime.now(UTC) + timedelta(hours=offset) for offset in (-12, 0, 14)]
    forms = [rf"{day:%Y-%m-%d}|\b({day:%b}\w* 0?{day.day}|0?{day.day} {day:%b}\w*),? {day.year}" for day in days]
    return ChangedValue(recorded, live) if _SECONDS.search(live) or re.search("|".join(forms), live) else None


def _changed_word(recorded: str, live: str) -> ChangedValue | None:
    if len(recorded) != len(live) and "." not in recorded + live:
        return None
    old, new = _without_shared_parts(recorded, live)
    if _EPOCH.fullmatch(old) and (epoch := _EPOCH.fullmatch(new)) and abs(int(epoch[1]) - time()) < _YEAR_S:
        return ChangedValue(old, new)
    return ChangedValue(old, new, is_id=True) if _are_random(old, new) else None


def _without_shared_parts(one: str, other: str) -> tuple[str, str]:
    """Drop the parts that both have at their start or their end, as `order_` in `order_9f2c41d7`."""
    ones, others = re.split(r"([_-])", one), re.split(r"([_-])", other)
    for end in (0, -1):
        while ones and others and ones[end] == others[end]:
            del ones[end], others[end]
    return "".join(ones), "".join(others)


def _are_random(one: str, other: str) -> bool:
    both = one + other
    if len(one) != len(other) or len(one) < _MIN_ID_LENGTH or not re.search(r"[A-Za-z]", both):
        return False
    differing = sum(map(str.__ne__, one, other))
    if _HEX.fullmatch(one) and _HEX.fullmatch(other):
        return differing >= 4
    switches = len(re.findall(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])", f"{one} {other}"))
    is_mixed = re.search(r"\d", both) is not None and re.search(r"[a-z]", both) is not None
    return is_mixed and switches >= 4 and differing > len(one) / 2
