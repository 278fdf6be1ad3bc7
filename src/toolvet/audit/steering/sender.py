"""The interface through which each kind of steered input is sent to one argument."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from toolvet.audit.steering.calls import SteeredCall, SteeredEffect
from toolvet.audit.steering.reach import ArgumentReach

Judge = Callable[[SteeredCall], SteeredEffect | None]


@dataclass(frozen=True)
class InputSender:
    """Repeats an ordinary call with steered inputs in place of one argument."""

    reach: ArgumentReach
    deep: bool
    """Whether to try the rarer inputs too, and arguments that were not seen to reach anything, as `fuzz` does."""
    send: Callable[[Any], Awaitable[SteeredCall]]
    read: Callable[[str], Awaitable[str]]
    """Sends a value with no marker, which is not judged, and returns the reply's text."""
    new_marker: Callable[[], str]
    tables: Callable[[], list[str]]
    """Returns the tables of the stand-in databases, and those with rows in the sandbox's SQLite files."""

    async def until_effect(self, judge: Judge, values: Iterable[str]) -> SteeredEffect | None:
        """Send the values until one has an effect. `MARKER` in a value is replaced by a new marker."""
        for value in dict.fromkeys(values):
            if effect := judge(await self.send(value.replace("MARKER", self.new_marker()))):
                return effect
        return None
