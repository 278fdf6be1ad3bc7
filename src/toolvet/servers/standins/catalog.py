"""The names in a stand-in database, from which the explorer builds arguments and statements."""

from typing import Literal, NamedTuple


class StoredObject(NamedTuple):
    """A table of an SQL database, a collection of MongoDB, or a key of Redis."""

    kind: Literal["table", "collection", "key"]
    name: str
    database: str
    fields: tuple[str, ...] = ()
    """The columns of a table, or the fields of a document or a hash."""
    schema: str = ""
    value_type: str = ""
    """What a key holds, such as `hash` or `list`."""
