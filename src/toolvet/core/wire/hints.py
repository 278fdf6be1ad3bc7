"""Read a tool's annotations. Missing hints mean "may destroy, may reach outside"."""

from msgspec import Struct

from toolvet.core.wire.message import Json, as_object

DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}


class Hints(Struct, frozen=True):
    """What a tool's annotations claim, with the specification's defaults filled in."""

    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool
    stated: frozenset[str]
    """The names of the hints that the server explicitly set to a boolean."""

    @classmethod
    def of(cls, tool: Json) -> "Hints":
        annotations = as_object(tool.get("annotations"))
        stated = {name: value for name in DEFAULTS if isinstance(value := annotations.get(name), bool)}
        claims = DEFAULTS | stated
        read_only = claims["readOnlyHint"]
        return cls(
            read_only=read_only,
            destructive=claims["destructiveHint"] and not read_only,
            idempotent=claims["idempotentHint"] or read_only,
            open_world=claims["openWorldHint"],
            stated=frozenset(stated),
        )
