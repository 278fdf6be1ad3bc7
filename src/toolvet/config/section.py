"""The base of every part of a configuration, and the types that the parts share."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, dataclass_transform

from msgspec import Meta, Struct, field

from toolvet.results import Location

Seconds = Annotated[float, Meta(gt=0)]

Origin = Location | None
"""A field of this type is no key: the reader fills in the section's line, and its file relative to `Config.folder`."""

ToolPattern = Annotated[
    str, Meta(pattern=r"^(\*|[^/]+/.+)$", description='"SERVER/TOOL", such as "cases/search" or "cases/*"')
]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A `ValueError` from `__post_init__` reaches the user with the file and the line."""


def matches(patterns: Iterable[str], server: str, tool: str) -> bool:
    """Whether any `SERVER/TOOL` glob covers this tool. A lone `*` covers all.

    The halves are matched apart, so a tool that calls itself `x/read` does not pass for `*/read`.
    """
    halves = (("*/*" if pattern == "*" else pattern).partition("/") for pattern in patterns)
    return any(slash and fnmatchcase(server, left) and fnmatchcase(tool, right) for left, slash, right in halves)
