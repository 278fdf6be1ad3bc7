"""Make a call and say what its effects were: as the sandbox sees them, or as a recording has kept them."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from toolvet.contract.check.probing import label_effects
from toolvet.core.trace import Trace
from toolvet.core.trace.audit_events import EffectsLabelled
from toolvet.core.wire import Endpoint, Json
from toolvet.servers.calls import CallRecord, make_call
from toolvet.servers.client import ClientSession
from toolvet.servers.opening import RunningServer
from toolvet.servers.replay import Recording
from toolvet.servers.replay.exchanges import RecordedExchange


class CallWithEffects(NamedTuple):
    record: CallRecord
    effects: tuple[str, ...] | None
    no_effects_reason: str = ""


Caller = Callable[[ClientSession, str, Json], Awaitable[CallWithEffects]]


def live_caller(running: RunningServer, trace: Trace) -> Caller:
    labeller = label_effects(running, trace)

    async def call(session: ClientSession, tool: str, arguments: Json) -> CallWithEffects:
        if labeller is None:
            return CallWithEffects(await make_call(session, tool, arguments), None, "only the sandbox has sensors")
        record = await labeller.call(session, tool, arguments)
        observed = labeller.label(record)
        effects = observed.labels
        if effects is not None and any(not operation.at_start for operation in observed.operations or ()):
            # The lock has no label for a command on a connection that was open already, but it uses the network too.
            effects = tuple(sorted({*effects, "network"}))
        trace.emit(EffectsLabelled(server=running.server.target.name, tool=tool, effects=effects))
        return CallWithEffects(record, effects, observed.sensor_failure or "")

    return call


class ReplayCaller:
    """Plays a recording, and gives each call the effects of the exchange that answered it."""

    def __init__(self, recording: Recording, server: str) -> None:
        recording.require_server(server)
        self._recording, self._server = recording, server
        self._played: RecordedExchange | None = None

    def endpoint(self) -> Endpoint:
        return self._recording.endpoint(self._server, self._note_played)

    async def call(self, session: ClientSession, tool: str, arguments: Json) -> CallWithEffects:
        record = await make_call(session, tool, arguments)
        played, self._played = self._played, None
        if played is None:
            return CallWithEffects(record, None, "no recorded call answered it")
        return CallWithEffects(record, played.effects, "the recording has none. Record it again, in the sandbox")

    def _note_played(self, exchange: RecordedExchange) -> None:
        if exchange.request.method in ("tools/call", "resources/read", "prompts/get"):
            self._played = exchange
