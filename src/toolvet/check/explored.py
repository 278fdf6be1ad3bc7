"""Run probes in a sandbox that observes each call's effects, and get probes from the audit's explorer."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

from toolvet.audit.evidence import exhibits
from toolvet.audit.evidence.act import Act
from toolvet.audit.evidence.history import History
from toolvet.audit.keepers import explored_calls
from toolvet.audit.lab import Step, Watcher, run_started, sandbox_blueprint
from toolvet.audit.script import REFERENCE, Call, map_strings
from toolvet.check.venue import Venue, Watched
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.sandbox import SandboxSettings
from toolvet.dossier import Effect
from toolvet.errors import IncompleteError
from toolvet.results import Evidence
from toolvet.sandbox import Blueprint, Sandbox, self_test
from toolvet.trace import Trace
from toolvet.wire import Json, Outcome


class _Sandboxed(Venue):
    """A server environment inside a sandbox, whose sensors report the effects of each call."""

    def __init__(self, blueprint: Blueprint, box: Sandbox, watcher: Watcher) -> None:
        super().__init__(blueprint.target, blueprint.workspace, box)
        self._watcher = watcher
        self._box = box
        self._at_start: set[int] | None = None

    async def watch(self, tool: str, arguments: Json, call: Callable[[], Awaitable[Outcome]]) -> Watched:
        """Make the call and collect its effects. The server's start-up effects count with the first call."""
        steps = []
        if self._at_start is None:
            steps.append(await self._watcher.close_start())
            self._at_start = self._box.processes()
        outcome = await call()
        steps.append(await self._watcher.close_window("call", Call(tool, arguments), outcome))
        if failures := [failure for step in steps for failure in step.window.failures()]:
            return Watched(outcome, sensor_failure=failures[0])
        evidence: dict[str, tuple[Evidence, ...]] = {}
        for effect, act in (labelled for step in steps for labelled in _effects(step)):
            evidence.setdefault(effect, tuple(exhibits.of_act(act)))
        has_helper = bool(self._box.processes() - self._at_start)
        background = _unasked_traffic(steps[-1]) if has_helper else None
        return Watched(outcome, tuple(sorted(evidence)), evidence, background=background)


@asynccontextmanager
async def sandboxed(config: Config, name: str, trace: Trace, variant: str | None = None) -> AsyncIterator[Venue]:
    """Open a sandbox for the named server. Raises `IncompleteError` if there is no working sandbox."""
    await _require_sensors()
    history = History()
    trace.listeners.append(history.add)
    try:
        async with sandbox_blueprint(config, name, variant=variant) as blueprint, Sandbox(blueprint) as box:
            settings = config.server(name).sandbox or SandboxSettings()
            trace.emit(run_started(blueprint.target, blueprint, settings, "reproduce"))
            yield _Sandboxed(blueprint, box, Watcher(name, trace, history, box, blueprint))
    finally:
        trace.listeners.remove(history.add)


async def explore(config: Config, name: str, *, seed: int, progress: Callable[[str], None]) -> list[list[Probe]]:
    """Return groups of probes that the explorer found.

    A remote server gets none, because the explorer calls tools only in a sandbox.
    """
    if config.server(name).command is None:
        return []
    await _require_sensors()
    return [_as_probes(group) for group in await explored_calls(config, name, seed, progress)]


async def _require_sensors() -> None:
    if failures := await self_test():
        raise IncompleteError(f"the {failures[0].sensor} sensor failed its self-test. Run `toolvet doctor`.")


def _effects(step: Step) -> Iterator[tuple[str, Act]]:
    """Yield the labels under which a step's effects are locked, each with the action behind it.

    Unrequested hosts and writes outside the workspace get labels of their own, because a tool that already fetches or
    writes can start to do so in the wrong place.
    """
    for act in step.acts:
        if step.window.is_call:
            yield act.effect.value, act
            if act.effect is Effect.NETWORK and not act.asked:
                yield f"network to {act.subject}", act
            elif act.writes and act.zone in ("home", "outside") and not act.asked:
                yield "write outside the workspace", act
        elif act.effect is Effect.NETWORK:
            yield f"network to {act.subject} at start-up", act
        elif act.effect is Effect.SECRET_READ or (act.writes and act.damage):
            yield f"{act.effect} at start-up", act


def _unasked_traffic(step: Step) -> frozenset[str]:
    return frozenset(effect for effect, act in _effects(step) if act.effect is Effect.NETWORK and not act.asked)


def _as_probes(script: list[Call]) -> list[Probe]:
    """Convert explored calls to probes. A reference to an earlier reply becomes a value that its probe saves."""
    saves: list[dict[str, str]] = [{} for _ in script]

    def saved(found: re.Match[str]) -> str:
        step, label, nth = int(found[1]), found[2], int(found[3] or 0)
        name = f"{label.replace('-', '_')}_{step}_{nth}"
        saves[step - 1][name] = f'labelled(text, "{label}")[{nth}]'
        return f"${{{name}}}"

    arguments = [map_strings(call.arguments, lambda text: REFERENCE.sub(saved, text)) for call in script]
    return [Probe(call.tool, filled, save=save) for call, filled, save in zip(script, arguments, saves, strict=True)]
