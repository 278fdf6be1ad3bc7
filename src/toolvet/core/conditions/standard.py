"""The standard functions of CEL that the library lacks, or computes differently from the specification.

The library calls a function of ours only if none of its own fits the arguments.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial
from typing import Any

_TIMESTAMP_PARTS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfMonth": lambda time: time.day - 1,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getDayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
    "getSeconds": lambda time: time.second,
    "getMilliseconds": lambda time: time.microsecond // 1000,
}
_DURATION_UNITS = {
    "getHours": timedelta(hours=1),
    "getMinutes": timedelta(minutes=1),
    "getSeconds": timedelta(seconds=1),
    "getMilliseconds": timedelta(milliseconds=1),
}
_BOOLEANS = dict.fromkeys(("1", "t", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "false", "FALSE", "False"), False
)
_OFFSET = re.compile(r"([+-]?)([01]\d|2[0-3]):([0-5]\d)")
_EPOCH = datetime.fromtimestamp(0, UTC)

TIME_ACCESSORS = frozenset(_TIMESTAMP_PARTS)


def _time_part(accessor: str, value: object, zone: object = "UTC") -> int:
    """Return a part of a timestamp as a clock in `zone` shows it, or the length of a duration in whole units."""
    if isinstance(value, datetime) and isinstance(zone, str):
        return _TIMESTAMP_PARTS[accessor](value.astimezone(_time_zone(zone)))
    if isinstance(value, timedelta) and accessor in _DURATION_UNITS:
        return int(value / _DURATION_UNITS[accessor])
    raise ValueError("it needs a timestamp, and optionally the name of a time zone")


def _time_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    if name == "UTC":  # This works on a machine that has no database of time zones.
        return UTC
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'there is no time zone "{name}". Use a name such as "Europe/Paris", or "+01:00"') from None


def _to_bool(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value in _BOOLEANS:
        return _BOOLEANS[value]
    raise ValueError(f'{value!r} is neither "true" nor "false"')


def _timestamp_to_int(value: object) -> int:
    if isinstance(value, datetime):
        return (value - _EPOCH) // timedelta(seconds=1)
    raise ValueError("it needs a number, a string or a timestamp")


def _int_to_timestamp(value: object) -> datetime:
    if type(value) is int:
        return _EPOCH + timedelta(seconds=value)
    raise ValueError("it needs a string, or whole seconds since 1970")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{accessor: partial(_time_part, accessor) for accessor in TIME_ACCESSORS},
    "bool": _to_bool,
    "int": _timestamp_to_int,
    "timestamp": _int_to_timestamp,
}
