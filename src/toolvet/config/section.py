"""The base of every part of a configuration."""

from typing import Annotated

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A `ValueError` from `__post_init__` reaches the user with the file and the line."""
