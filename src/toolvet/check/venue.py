"""Where a server runs while it is probed. This is the plain place; `explored` has the sandboxed one."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec import Struct

from toolvet import process
from toolvet.config import Target
from toolvet.results import Evidence
from toolvet.wire import Json, Outcome


class Watched(Struct, frozen=True):
    outcome: Outcome
    effects: tuple[str, ...] | None = None
    """Sorted. None where nothing watched, or where a sensor failed."""
    evidence: dict[str, tuple[Evidence, ...]] = {}
    """By effect."""
    sensor_failure: str | None = None
    background: frozenset[str] | None = None
    """While a process that a call started lives on: the effects that may be its traffic, and not this call's."""


class Venue:
    def __init__(self, target: Target, workspace: Path, launcher: process.Launcher = process.launch) -> None:
        self.target = target
        self.workspace = workspace
        """What `${workspace}` means to the server."""
        self.launcher = launcher

    async def watch(self, tool: str, arguments: Json, call: Callable[[], Awaitable[Outcome]]) -> Watched:
        return Watched(await call())
