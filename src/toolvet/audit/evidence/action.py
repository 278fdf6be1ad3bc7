"""The record of one thing that a server did in one window of the trace."""

import re
from dataclasses import dataclass
from enum import IntEnum

from toolvet.audit.dossier import Effect
from toolvet.core.trace.sensor_events import Zone
from toolvet.core.wire import Event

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
    """A write, a deletion, a program start, a network contact or a read of a decoy, with the events that show it."""

    effect: Effect
    target: str
    """What was acted on: a path, a host, a program or a decoy's file."""
    verb: str
    events: tuple[Event, ...]
    zone: Zone | None = None
    asked: bool = False
    """Whether the call's arguments named the subject."""
    incidental_reason: str | None = None
    """Why the action is incidental and is not blamed on the tool. None if it is not incidental."""
    damage: Damage = Damage.NONE
    lasting: bool = False
    """Whether the content differs afterwards in more than times and random ids."""
    created: bool = False
    refused: bool = False

    @property
    def key(self) -> tuple[str, str]:
        """A key that is equal for the same action in another run, whatever random names and times the server chose."""
        return self.effect, self.target if self.effect is Effect.NETWORK else _RANDOM_PART.sub("#", self.target)

    @property
    def writes(self) -> bool:
        return self.effect in (Effect.WRITE, Effect.DELETE)

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"
