"""Decide which requests get a fault.

The random choice depends only on the seed, the fault, the tool and how often that tool was called. So neither timing
nor calls to other tools can change it.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from random import Random
from zlib import crc32

from toolvet.config import matches_tool
from toolvet.config.faults import Fault
from toolvet.core.wire import Context, Forward, Message, MessageKind, Outcome, Stage
from toolvet.proxy.faults.base import ChosenRequest, FaultKind
from toolvet.proxy.faults.catalogue import build_kind, fault_error, require_applicable
from toolvet.proxy.faults.chaos import Chaos

StopServer = Callable[[], Awaitable[None]]


class FaultInjector:
    """Provides the stages that inject faults.

    All sessions of a proxy share one, so that `times` still holds after a client reconnects.
    """

    def __init__(self, faults: Sequence[Fault], *, seed: int = 0, chaos: float = 0.0) -> None:
        planned = [(fault, build_kind(fault)) for fault in faults]
        if chaos:
            planned.append((Fault("chaos", probability=chaos), Chaos()))
        self._active = [_ActiveFault(*each, f"{seed}/{number}") for number, each in enumerate(planned)]
        self._faults = faults

    def require_transport(self, transport: str, server: str) -> None:
        """Raise `UsageError` if a fault for this server cannot work on the client's transport."""
        require_applicable([fault for fault in self._faults if _applies_to_server(fault, server)], transport)

    def require_processes(self, remote_servers: Iterable[str]) -> None:
        """Raise `UsageError` if a fault would have to stop a server that toolvet does not start."""
        for server in remote_servers:
            for active in self._active:
                if active.kind.needs_process and _applies_to_server(active.fault, server):
                    reason = f'needs a server that toolvet starts, and "{server}" is at a URL. Try drop_connection.'
                    raise fault_error(active.fault, reason)

    def stages(self, server: str, stop_server: StopServer) -> list[Stage]:
        return [
            partial(active.maybe_inject, stop_server)
            for active in self._active
            if _applies_to_server(active.fault, server)
        ]


class _ActiveFault:
    """One configured fault, with counts of the requests that it has seen and injected."""

    def __init__(self, fault: Fault, kind: FaultKind, seed: str) -> None:
        self.fault = fault
        self.kind = kind
        self._seed = seed
        self._request_counts: Counter[int] = Counter()
        self._times_injected = 0

    async def maybe_inject(
        self, stop_server: StopServer, request: Message, context: Context, forward: Forward
    ) -> Outcome:
        if (random := self._draw(request, context.server)) is None:
            return await forward(request, context)
        chosen = ChosenRequest(
            kind=self.fault.kind,
            request=request,
            context=context,
            random=random,
            applies_to=partial(self._applies_to_tool, context.server),
            stop_server=stop_server,
            next_stage=forward,
        )
        # Count it before anything is awaited, so that parallel calls cannot exceed `times`.
        self._times_injected += 1
        try:
            return await self.kind.inject(chosen)
        finally:
            self._times_injected -= not chosen.injected

    def _draw(self, request: Message, server: str) -> Random | None:
        if request.kind is not MessageKind.REQUEST or request.method not in self.kind.methods:
            return None
        if request.method == "tools/call" and not self._applies_to_tool(server, request.tool or ""):
            return None
        tool_hash = crc32(f"{server}/{request.tool}".encode())
        self._request_counts[tool_hash] += 1
        random = Random(f"{self._seed}/{tool_hash}/{self._request_counts[tool_hash]}")
        limit_reached = self.fault.times is not None and self._times_injected >= self.fault.times
        return random if not limit_reached and random.random() < self.fault.probability else None

    def _applies_to_tool(self, server: str, tool: str) -> bool:
        return not self.fault.tools or matches_tool(self.fault.tools, server, tool)


def _applies_to_server(fault: Fault, server: str) -> bool:
    return not fault.tools or any(fnmatchcase(server, pattern.partition("/")[0]) for pattern in fault.tools)
