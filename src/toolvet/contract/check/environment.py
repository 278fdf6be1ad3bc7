"""The environment in which a server runs while it is probed. `sandboxed_probes` has the sandboxed subclass."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec import Struct

from toolvet.config import Target
from toolvet.core import process
from toolvet.core.results import Evidence
from toolvet.core.wire import Json, Outcome


class ObservedCall(Struct, frozen=True):
    """The outcome of one tool call, and the effects that the sandbox's sensors observed during it."""

    outcome: Outcome
    effects: tuple[str, ...] | None = None
    """The sorted effect labels, or None if there is no sandbox or a sensor failed."""
    evidence: dict[str, tuple[Evidence, ...]] = {}
    """The evidence for each effect label."""
    sensor_failure: str | None = None
    background_effects: frozenset[str] | None = None
    """The network effects that may come from a background process and not from this call.

    It is None unless a process that some call started is still running.
    """


class ServerEnvironment:
    """How to start or reach a server. This base class has no sandbox, and so observes no effects."""

    def __init__(self, target: Target, workspace: Path, launcher: process.Launcher = process.launch) -> None:
        self.target = target
        self.workspace = workspace
        """What `${workspace}` means to the server."""
        self.launcher = launcher

    async def observe_call(self, tool: str, arguments: Json, call: Callable[[], Awaitable[Outcome]]) -> ObservedCall:
        """Make the call, and return its outcome with any effects that this environment can observe."""
        return ObservedCall(await call())
