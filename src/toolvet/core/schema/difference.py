"""The record of one difference between two schemas. Its severity depends on who writes the value and who reads it."""

from enum import Enum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace


class DifferenceKind(Enum):
    TYPE_LOST = auto()
    TYPE_GAINED = auto()
    RETYPED = auto()
    NARROWED = auto()
    WIDENED = auto()
    UNDECIDED = auto()
    """The new schema may refuse a value that the old one allowed, but no such value is known."""
    REMOVED = auto()
    ADDED = auto()
    REQUIRED = auto()
    OPTIONAL = auto()
    DEFAULT = auto()
    WORDING = auto()


class Difference(Struct, frozen=True):
    """One way in which a new schema differs from an old one."""

    kind: DifferenceKind
    summary: str
    """The rest of a sentence about the value, such as "is now required"."""
    old: Any
    new: Any
    pointer: str = ""
    """A JSON pointer into the schema, as if its references and unions were written out in place."""
    path: str = ""
    """The path into the value, such as `.entities[].name`."""

    def with_prefix(self, pointer: str, path: str) -> "Difference":
        """Return this difference with `pointer` and `path` put in front of its own."""
        return replace(self, pointer=pointer + self.pointer, path=path + self.path)
