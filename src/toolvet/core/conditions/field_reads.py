"""Rewrite an expression so that it reads `args.path` as a variable of its own.

The CEL library converts a whole variable each time an expression names it. For `args` that takes most of a condition's
time, and grows with arguments that the condition never looks at, such as the content of a file.
"""

import re
from typing import NamedTuple

_FIELD = r"(?<![\w.])args\.(?P<field>[A-Za-z_]\w*)\b(?!\s*\()"
_PRESENCE_TEST = r"\bhas\s*\(\s*args\.\w+\s*\)"
_VARIABLE_PREFIX = "args__"


class FieldReads(NamedTuple):
    """The rewritten expression, and the field of `args` for which each new variable stands."""

    source: str
    fields: dict[str, str]


def find_fields(code: str) -> set[str]:
    """Return the fields of `args` that are named in an expression whose strings were removed."""
    return set(re.findall(_FIELD, code))


def split_field_reads(source: str, skipped: re.Pattern[str]) -> FieldReads:
    """Rewrite each read of a field of `args`, except in the text that `skipped` matches, such as strings."""
    fields: dict[str, str] = {}

    def rewrite(found: re.Match[str]) -> str:
        if found["field"] is None or _VARIABLE_PREFIX in source:
            return found[0]
        fields[variable := _VARIABLE_PREFIX + found["field"]] = found["field"]
        return variable

    return FieldReads(re.sub(f"{skipped.pattern}|{_PRESENCE_TEST}|{_FIELD}", rewrite, source, flags=re.DOTALL), fields)
