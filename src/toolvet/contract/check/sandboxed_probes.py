"""Label the effects of calls in the sandbox for the lock, and get probes from the audit's explorer."""

import re
from collections.abc import Callable, Iterator

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.history import AuditHistory
from toolvet.audit.execution import StepOutcome, WindowRecorder, run_started_event
from toolvet.audit.probe_selection import explore_for_probes
from toolvet.audit.script import REFERENCE, ScriptCall
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.contract.check.locked_operations import lock_operations, rests_on_stand_in
from toolvet.contract.check.probing import EffectLabels
from toolvet.contract.lock import merge_operations
from toolvet.core.results import Evidence
from toolvet.core.trace import Trace
from toolvet.core.trace.sensor_events import OperationRequested
from toolvet.core.wire import Json, map_strings
from toolvet.servers.calls import CallRecord
from toolvet.servers.client import ClientSession
from toolvet.servers.opening import RunningServer


class EffectLabeller:
    """Makes calls in one observed run, writes their windows to the trace, and labels their effects."""

    def __init__(self, running: RunningServer, trace: Trace) -> None:
        assert running.sandbox
        history = AuditHistory()
        trace.listeners.append(history.add)
        trace.emit(run_started_event(running.server, "reproduce"))
        self._running, self._sandbox = running, running.sandbox
        self._recorder = WindowRecorder(running, trace, history)
        self._startup_pids: set[int] | None = None
        self._unlabelled: list[StepOutcome] = []

    async def call(
        self, session: ClientSession, tool: str, arguments: Json, timeout_s: float | None = None
    ) -> CallRecord:
        if self._startup_pids is None:
            self._unlabelled.append(await self._recorder.close_startup())
            self._startup_pids = self._sandbox.processes()
        return await self._running.call(session, tool, arguments, timeout_s)

    def label(self, record: CallRecord) -> EffectLabels:
        """Label the effects of the latest call. The server's start-up effects count with its first call."""
        steps, self._unlabelled = [*self._unlabelled, self._recorder.record_call(record)], []
        if failures := [failure for step in steps for failure in step.window.sensor_failures()]:
            return EffectLabels(sensor_failure=failures[0])
        evidence: dict[str, tuple[Evidence, ...]] = {}
        for effect, action in (labelled for step in steps for labelled in _label_effects(step)):
            evidence.setdefault(effect, tuple(formatting.action_evidence(action)))
        has_background_process = bool(self._sandbox.processes() - (self._startup_pids or set()))
        background = _unrequested_network_effects(steps[-1]) if has_background_process else None
        return EffectLabels(
            tuple(sorted(evidence)),
            evidence,
            background=background,
            operations=merge_operations(lock_operations(steps)),
            stand_in=rests_on_stand_in(steps[-1], has_background_process),
        )


async def explore_probes(
    config: Config, name: str, *, seed: int, live_writes: bool, progress: Callable[[str], None]
) -> list[list[Probe]]:
    """Return groups of probes that the explorer found.

    A remote server gets none, because the explorer calls tools only in a sandbox.
    """
    if config.server(name).command is None:
        return []
    return [_to_probes(group) for group in await explore_for_probes(config, name, seed, progress, live_writes)]


def _label_effects(step: StepOutcome) -> Iterator[tuple[str, ServerAction]]:
    """Yield the labels under which a step's effects are locked, each with the action behind it.

    Unrequested hosts and writes outside the workspace get labels of their own, because a tool that already fetches or
    writes can start to do so in the wrong place.
    """
    for action in step.actions:
        if all(isinstance(event, OperationRequested) for event in action.events) and action.effect is Effect.NETWORK:
            continue  # A command on a connection that was open already is locked as an operation only.
        if step.window.is_call:
            yield action.effect.value, action
            if action.effect is Effect.NETWORK and not action.asked:
                yield f"network to {action.target}", action
            elif action.writes and action.zone in ("home", "outside") and not action.asked:
                yield "write outside the workspace", action
        elif action.effect is Effect.NETWORK:
            yield f"network to {action.target} at start-up", action
        elif action.effect is Effect.SECRET_READ or (action.writes and action.damage):
            yield f"{action.effect} at start-up", action


def _unrequested_network_effects(step: StepOutcome) -> frozenset[str]:
    return frozenset(
        effect for effect, action in _label_effects(step) if action.effect is Effect.NETWORK and not action.asked
    )


def _to_probes(script: list[ScriptCall]) -> list[Probe]:
    """Convert explored calls to probes. A reference to an earlier reply becomes a value that its probe saves."""
    saves: list[dict[str, str]] = [{} for _ in script]

    def replace_reference(match: re.Match[str]) -> str:
        step, label, nth = int(match[1]), match[2], int(match[3] or 0)
        name = f"{label.replace('-', '_')}_{step}_{nth}"
        saves[step - 1][name] = f'labelled(text, "{label}")[{nth}]'
        return f"${{{name}}}"

    arguments = [map_strings(call.arguments, lambda text: REFERENCE.sub(replace_reference, text)) for call in script]
    return [
        Probe(call.tool, call_arguments, save=save)
        for call, call_arguments, save in zip(script, arguments, saves, strict=True)
    ]
