"""Run probes in a sandbox that observes each call's effects, and get probes from the audit's explorer."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.history import AuditHistory
from toolvet.audit.execution import StepOutcome, WindowRecorder, run_started_event, sandbox_template
from toolvet.audit.probe_selection import explore_for_probes
from toolvet.audit.script import REFERENCE, ScriptCall, map_strings
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.sandbox import SandboxSettings
from toolvet.contract.check.environment import ObservedCall, ServerEnvironment
from toolvet.core.errors import IncompleteError
from toolvet.core.results import Evidence
from toolvet.core.trace import Trace
from toolvet.core.wire import Json, Outcome
from toolvet.servers.sandbox import Sandbox, SandboxTemplate, self_test


class _SandboxedEnvironment(ServerEnvironment):
    """A server environment inside a sandbox, whose sensors report the effects of each call."""

    def __init__(self, template: SandboxTemplate, sandbox: Sandbox, watcher: WindowRecorder) -> None:
        super().__init__(template.target, template.workspace, sandbox)
        self._watcher = watcher
        self._sandbox = sandbox
        self._startup_pids: set[int] | None = None

    async def observe_call(self, tool: str, arguments: Json, call: Callable[[], Awaitable[Outcome]]) -> ObservedCall:
        """Make the call and collect its effects. The server's start-up effects count with the first call."""
        steps = []
        if self._startup_pids is None:
            steps.append(await self._watcher.close_startup())
            self._startup_pids = self._sandbox.processes()
        outcome = await call()
        steps.append(await self._watcher.close_window("call", ScriptCall(tool, arguments), outcome))
        if failures := [failure for step in steps for failure in step.window.sensor_failures()]:
            return ObservedCall(outcome, sensor_failure=failures[0])
        evidence: dict[str, tuple[Evidence, ...]] = {}
        for effect, action in (labelled for step in steps for labelled in _label_effects(step)):
            evidence.setdefault(effect, tuple(formatting.action_evidence(action)))
        has_background_process = bool(self._sandbox.processes() - self._startup_pids)
        background = _unrequested_network_effects(steps[-1]) if has_background_process else None
        return ObservedCall(outcome, tuple(sorted(evidence)), evidence, background_effects=background)


@asynccontextmanager
async def open_sandboxed_environment(
    config: Config, name: str, trace: Trace, variant: str | None = None
) -> AsyncIterator[ServerEnvironment]:
    """Open a sandbox for the named server. Raises `IncompleteError` if there is no working sandbox."""
    await _require_sensors()
    history = AuditHistory()
    trace.listeners.append(history.add)
    try:
        async with sandbox_template(config, name, variant=variant) as template, Sandbox(template) as sandbox:
            settings = config.server(name).sandbox or SandboxSettings()
            trace.emit(run_started_event(template.target, template, settings, "reproduce"))
            yield _SandboxedEnvironment(template, sandbox, WindowRecorder(name, trace, history, sandbox, template))
    finally:
        trace.listeners.remove(history.add)


async def explore_probes(config: Config, name: str, *, seed: int, progress: Callable[[str], None]) -> list[list[Probe]]:
    """Return groups of probes that the explorer found.

    A remote server gets none, because the explorer calls tools only in a sandbox.
    """
    if config.server(name).command is None:
        return []
    await _require_sensors()
    return [_to_probes(group) for group in await explore_for_probes(config, name, seed, progress)]


async def _require_sensors() -> None:
    if failures := await self_test():
        raise IncompleteError(f"the {failures[0].sensor} sensor failed its self-test. Run `toolvet doctor`.")


def _label_effects(step: StepOutcome) -> Iterator[tuple[str, ServerAction]]:
    """Yield the labels under which a step's effects are locked, each with the action behind it.

    Unrequested hosts and writes outside the workspace get labels of their own, because a tool that already fetches or
    writes can start to do so in the wrong place.
    """
    for action in step.actions:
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
