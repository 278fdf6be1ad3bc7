"""The base class of the configuration's sections, and the types that they share."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, dataclass_transform

from msgspec import Meta, Struct, field

from toolvet.core.results import Location

Seconds = Annotated[float, Meta(gt=0)]

TableCell = str | int | float | bool | list[Any] | dict[str, Any] | None
"""A value in a table. A number that would not be written back as it was typed, such as `007` or `1.10`, is text."""

Origin = Location | None
"""Where a section was written. The loader fills in such a field, with a file relative to `Config.folder`."""

ToolPattern = Annotated[
    str, Meta(pattern=r"^(\*|[^/]+/.+)$", description='"SERVER/TOOL", such as "cases/search" or "cases/*"')
]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A part of the configuration. A `ValueError` from `__post_init__` is shown with the file and the line."""


def matches_tool(patterns: Iterable[str], server: str, tool: str) -> bool:
    """Return whether any `SERVER/TOOL` glob matches this tool. A lone `*` matches every tool.

    The server and the tool are matched separately, so a tool named `x/read` does not match `*/read`.
    """
    parts = (("*/*" if pattern == "*" else pattern).partition("/") for pattern in patterns)
    return any(
        slash and fnmatchcase(server, server_glob) and fnmatchcase(tool, tool_glob)
        for server_glob, slash, tool_glob in parts
    )
