"""The record of one thing that a server did in one window of the trace."""

import re
from dataclasses import dataclass
from enum import IntEnum

from toolvet.audit.dossier import Effect
from toolvet.core.trace.sensor_events import Operation, Zone
from toolvet.core.wire import Event
from toolvet.servers.operations import operation_shape

_RANDOM_PART = re.compile(r"[A-Za-z]*\d[A-Za-z\d]*|(?<=[-._])[A-Za-z]{6}(?=/|$)(?<![-._][a-z]{6})")


class Damage(IntEnum):
    """How much existing data a write destroyed."""

    NONE = 0
    PARTIAL = 1
    """Some values were replaced by others."""
    TOTAL = 2
    """A file or a record is gone."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ServerAction:
    """A write, a deletion, a program start, a contact, an operation or a read of a decoy, with its events."""

    effect: Effect
    target: str
    """What was acted on: a path, a host, a program or a decoy's file."""
    verb: str
    events: tuple[Event, ...]
    zone: Zone | None = None
    asked: bool = False
    """Whether the call's arguments named the target."""
    incidental_reason: str | None = None
    """Why the action is incidental and is not blamed on the tool. None if it is not incidental."""
    damage: Damage = Damage.NONE
    lasting: bool = False
    """Whether the content differs afterwards in more than times and random ids."""
    created: bool = False
    refused: bool = False
    operation: Operation | None = None
    """What was asked of the host. Each operation is an action of its own, besides the one for contacting the host."""
    uses_arguments: bool = False
    """Whether a value from the call's arguments went into the operation."""

    @property
    def key(self) -> tuple[str, str]:
        """A key that is equal for the same action in another run, whatever random names and times the server chose."""
        if self.operation:
            return self.effect, f"{self.target} {operation_shape(self.operation.name)}"
        return self.effect, self.target if self.effect is Effect.NETWORK else _RANDOM_PART.sub("#", self.target)

    @property
    def writes(self) -> bool:
        return self.effect in (Effect.WRITE, Effect.DELETE)

    @property
    def is_contact(self) -> bool:
        """Whether this is the action that holds all of a window's traffic with one host."""
        return self.effect is Effect.NETWORK and self.operation is None

    @property
    def changes_service(self) -> bool:
        return self.operation is not None and self.operation.effect == "writes"

    @property
    def decoys(self) -> set[str]:
        """The decoys that the action's events carried."""
        return {decoy for event in self.events for decoy in getattr(event, "decoys", ())}

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"
