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

from toolvet.config import matches
from toolvet.config.faults import Fault
from toolvet.faults.base import Hit, Injection
from toolvet.faults.catalogue import build, refusal, require_applicable
from toolvet.faults.chaos import Chaos
from toolvet.wire import Context, Forward, Kind, Message, Outcome, Stage

StopServer = Callable[[], Awaitable[None]]


class Injector:
    """Provides the stages that inject faults.

    All sessions of a proxy share one, so that `times` still holds after a client reconnects.
    """

    def __init__(self, faults: Sequence[Fault], *, seed: int = 0, chaos: float = 0.0) -> None:
        planned = [(fault, build(fault)) for fault in faults]
        if chaos:
            planned.append((Fault("chaos", probability=chaos), Chaos()))
        self._armed = [_Armed(*each, f"{seed}/{number}") for number, each in enumerate(planned)]
        self._faults = faults

    def require_transport(self, transport: str, server: str) -> None:
        """Raise `UsageError` if a fault for this server cannot work on the client's transport."""
        require_applicable([fault for fault in self._faults if _reaches(fault, server)], transport)

    def require_processes(self, remote_servers: Iterable[str]) -> None:
        """Raise `UsageError` if a fault would have to stop a server that toolvet does not start."""
        for server in remote_servers:
            for armed in self._armed:
                if armed.injection.needs_process and _reaches(armed.fault, server):
                    why = f'needs a server that toolvet starts, and "{server}" is at a URL. Try drop_connection.'
                    raise refusal(armed.fault, why)

    def stages(self, server: str, stop_server: StopServer) -> list[Stage]:
        return [partial(armed.consider, stop_server) for armed in self._armed if _reaches(armed.fault, server)]


class _Armed:
    """One configured fault, with counts of the requests that it has seen and injected."""

    def __init__(self, fault: Fault, injection: Injection, seed: str) -> None:
        self.fault = fault
        self.injection = injection
        self._seed = seed
        self._seen: Counter[int] = Counter()
        self._spent = 0

    async def consider(self, stop_server: StopServer, request: Message, context: Context, forward: Forward) -> Outcome:
        if (random := self._draw(request, context.server)) is None:
            return await forward(request, context)
        hit = Hit(
            kind=self.fault.kind,
            request=request,
            context=context,
            random=random,
            covers=partial(self._covers, context.server),
            stop_server=stop_server,
            next_stage=forward,
        )
        # Count it before anything is awaited, so that parallel calls cannot exceed `times`.
        self._spent += 1
        try:
            return await self.injection.strike(hit)
        finally:
            self._spent -= not hit.struck

    def _draw(self, request: Message, server: str) -> Random | None:
        if request.kind is not Kind.REQUEST or request.method not in self.injection.methods:
            return None
        if request.method == "tools/call" and not self._covers(server, request.tool or ""):
            return None
        subject = crc32(f"{server}/{request.tool}".encode())
        self._seen[subject] += 1
        random = Random(f"{self._seed}/{subject}/{self._seen[subject]}")
        is_spent = self.fault.times is not None and self._spent >= self.fault.times
        return random if not is_spent and random.random() < self.fault.probability else None

    def _covers(self, server: str, tool: str) -> bool:
        return not self.fault.tools or matches(self.fault.tools, server, tool)


def _reaches(fault: Fault, server: str) -> bool:
    return not fault.tools or any(fnmatchcase(server, pattern.partition("/")[0]) for pattern in fault.tools)
