"""One way in which two schemas differ. Whom it hurts depends on who writes the value and who reads it."""

from enum import Enum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace


class Kind(Enum):
    TYPE_LOST = auto()
    TYPE_GAINED = auto()
    RETYPED = auto()
    NARROWED = auto()
    WIDENED = auto()
    UNDECIDED = auto()
    """It may refuse what it allowed, but no such value is known."""
    REMOVED = auto()
    ADDED = auto()
    REQUIRED = auto()
    OPTIONAL = auto()
    DEFAULT = auto()
    WORDING = auto()


class Difference(Struct, frozen=True):
    kind: Kind
    what: str
    """A predicate, such as "is now required"."""
    old: Any
    new: Any
    pointer: str = ""
    """Into the schema, as if its references and unions were written out in place."""
    path: str = ""
    """Into the value, such as `.entities[].name`."""

    def under(self, pointer: str, path: str) -> "Difference":
        return replace(self, pointer=pointer + self.pointer, path=path + self.path)
