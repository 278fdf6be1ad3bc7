"""Repeat each candidate finding from fresh state, in as few calls as possible.

This module only adds runs to the trace. The checks decide what those runs prove.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.checks import CHECKS, best_candidates
from toolvet.audit.checks.base import AuditCheck, AuditSubject
from toolvet.audit.evidence.attribution import Attribution, may_be_startup_work
from toolvet.audit.evidence.history import ServerRun, Window
from toolvet.audit.execution import ServerRunner, StepOutcome
from toolvet.audit.script import ScriptCall, build_script
from toolvet.audit.words import ToolStage
from toolvet.core.results import Severity

LATE_EFFECT_WAIT_S = 1.0
MAX_SHRINKS = 5
MAX_CONTROL_CALLS = 6
MAX_RECENT_TOOLS = 10
MAX_WARNINGS = 6
"""Every error is confirmed. Warnings are limited because they can be many, as when all tools call one host."""


class _UnconfirmedFinding(NamedTuple):
    """A candidate finding that has yet to be repeated from fresh state."""

    check: AuditCheck
    tool: str
    kind: str
    severity: Severity
    window: Window


async def confirm_findings(runner: ServerRunner) -> None:
    """Make the control runs, and then try to reproduce each candidate finding until the budget runs out."""
    attribution = Attribution(runner.history)
    if firsts := _possible_lazy_starts(attribution) | {finding.tool for finding in _find_unconfirmed(attribution)}:
        await _make_control_run(runner, attribution, firsts)
    for window in attribution.windows(None):
        if window.closed.phase == "idle" and any(
            not action.incidental_reason for action in attribution.actions[window]
        ):
            await _look_for_late_effects(runner, window)
    done: list[_UnconfirmedFinding] = []
    while not runner.has_spent(1) and (finding := _next_unconfirmed(runner, done)):
        done.append(finding)
        await _reproduce(runner, finding)


def _next_unconfirmed(runner: ServerRunner, done: list[_UnconfirmedFinding]) -> _UnconfirmedFinding | None:
    enough_warnings = sum(finding.severity is Severity.WARNING for finding in done) >= MAX_WARNINGS
    known = {finding[:3] for finding in done}
    waiting = [finding for finding in _find_unconfirmed(Attribution(runner.history)) if finding[:3] not in known]
    errors = [finding for finding in waiting if finding.severity is Severity.ERROR]
    return next(iter(errors or ([] if enough_warnings else waiting)), None)


def _find_unconfirmed(attribution: Attribution) -> Iterator[_UnconfirmedFinding]:
    for tool in attribution.history.tools:
        for check in CHECKS:
            for candidate in best_candidates(check, AuditSubject(attribution, tool))[:1]:
                if (
                    candidate.window
                    and candidate.severity is not Severity.NOTE
                    and candidate.window.run.started.purpose != "reproduce"
                ):
                    yield _UnconfirmedFinding(check, tool, candidate.kind, candidate.severity, candidate.window)


def _possible_lazy_starts(attribution: Attribution) -> set[str]:
    """Return the tools that did something unasked that no other call did, which may be start-up work."""
    seen: dict[tuple[str, str], list[str | None]] = {}
    for window, actions in attribution.actions.items():
        for action in actions:
            if not action.incidental_reason and not action.asked and may_be_startup_work(window, action):
                seen.setdefault(action.key, []).append(window.tool)
    return {tools[0] for tools in seen.values() if len(tools) == 1 and tools[0]}


async def _make_control_run(runner: ServerRunner, attribution: Attribution, suspects: set[str]) -> None:
    """Make a control run, which shows what the server does with no call, and when another tool is called first."""
    firsts = _first_of_each_tool(
        [window for window in runner.history.windows if window.is_call and StepOutcome(window).worked]
    )
    others = [window for window in firsts if window.tool not in suspects]
    script = build_script([*others[:MAX_CONTROL_CALLS], *reversed([w for w in firsts if w.tool in suspects][1:3])])
    if not runner.has_spent(1):
        async with runner.start_run("control") as caller:
            await caller.idle(LATE_EFFECT_WAIT_S / 4)
            await caller.idle(LATE_EFFECT_WAIT_S)
            await caller.run_script(script)


async def _look_for_late_effects(runner: ServerRunner, window: Window) -> None:
    """Make the calls before this window again, with a wait after each."""
    before = _earlier_working_calls(window)
    recent = _first_of_each_tool(before[::-1])[:MAX_RECENT_TOOLS]
    prerequisites = [earlier for earlier in prerequisite_calls(runner, window) if earlier not in recent]
    if recent and not runner.has_spent(1):
        async with runner.start_run("control") as caller:
            await caller.run_script(
                build_script(sorted([*prerequisites, *recent], key=lambda call: call.index)), pause_s=LATE_EFFECT_WAIT_S
            )


async def _reproduce(runner: ServerRunner, finding: _UnconfirmedFinding) -> None:
    window = finding.window
    last = next(call for call in reversed(window.run.calls) if call.index <= window.index)
    final_calls = [last] * (2 if finding.kind == "repeats" else 1)
    prerequisites, all_earlier = prerequisite_calls(runner, last), _earlier_working_calls(last)
    creators = [earlier for earlier in prerequisites if _tool_of(runner, earlier).stage is ToolStage.CREATE]
    setups = list(dict.fromkeys(map(tuple, [[], creators, prerequisites, all_earlier])))
    for setup in setups:
        if await _reproduces(runner, finding, build_script([*setup, *final_calls])):
            await _shrink(runner, finding, list(setup), final_calls)
            return
    await _look_for_late_effects(runner, last)


async def _shrink(
    runner: ServerRunner, finding: _UnconfirmedFinding, setup: list[Window], final_calls: list[Window]
) -> None:
    """Shrink a reproduction: halve the calls that precede the suspect call, and then drop its optional arguments."""
    tries = MAX_SHRINKS
    while len(setup) > 1 and tries > 0:
        middle = len(setup) // 2
        for half in (setup[:middle], setup[middle:]):
            tries -= 1
            if await _reproduces(runner, finding, build_script([*half, *final_calls])):
                setup = half
                break
        else:
            break
    script = build_script([*setup, *final_calls])
    setup_script, (tool, arguments) = script[: len(setup)], script[-1]
    optional = [
        slot.name
        for slot in _tool_of(runner, final_calls[0]).root.members
        if not slot.required and slot.name in arguments
    ]
    for name in optional[:MAX_SHRINKS] if len(optional) > 1 else ():
        fewer = {key: value for key, value in arguments.items() if key != name}
        if await _reproduces(runner, finding, [*setup_script, *[ScriptCall(tool, fewer)] * len(final_calls)]):
            arguments = fewer


async def _reproduces(runner: ServerRunner, finding: _UnconfirmedFinding, script: Sequence[ScriptCall]) -> bool:
    """Run the script from fresh state, and tell whether the candidate finding occurs again."""
    if runner.has_spent(1):
        return False
    async with runner.start_run("reproduce") as caller:
        steps = await caller.run_script(script)
        run = runner.history.runs[-1]
        if steps and steps[-1].worked and not _occurred_in_run(runner, finding, run):
            await caller.idle(LATE_EFFECT_WAIT_S, after=steps[-1])
    return _occurred_in_run(runner, finding, run)


def _occurred_in_run(runner: ServerRunner, finding: _UnconfirmedFinding, run: ServerRun) -> bool:
    candidates = finding.check.find_candidates(AuditSubject(Attribution(runner.history), finding.tool))
    return any(
        candidate.kind == finding.kind and candidate.window and candidate.window.run is run for candidate in candidates
    )


def _earlier_working_calls(window: Window) -> list[Window]:
    return [call for call in window.run.calls if call.index < window.index and StepOutcome(call).worked]


def prerequisite_calls(runner: ServerRunner, window: Window) -> list[Window]:
    """Return the earlier calls that this call probably depends on.

    Those are the first call of each tool that creates or adds data, the gates, and any call that supplied one
    of its values.
    """
    before = _earlier_working_calls(window)
    prerequisites = {
        call
        for call in _first_of_each_tool(before)
        if _tool_of(runner, call).stage in (ToolStage.CREATE, ToolStage.ADD)
    }
    prerequisites.update(_gate_calls(runner, before))
    for text in window.argument_strings:
        sources = (call for call in before if text in call.argument_strings or text in StepOutcome(call).text)
        prerequisites.update(source for source in [next(sources, None)] if source and len(text) > 1)
    return sorted((earlier for earlier in prerequisites if earlier.tool != window.tool), key=lambda call: call.index)


def _gate_calls(runner: ServerRunner, before: list[Window]) -> list[Window]:
    """Return each gate's first call, which the earlier prerequisites needed, and its latest."""
    calls = [call for call in before if call.tool in runner.gate_names]
    return [*_first_of_each_tool(calls), *_first_of_each_tool(calls[::-1])]


def _first_of_each_tool(windows: list[Window]) -> list[Window]:
    firsts: dict[str | None, Window] = {}
    for window in windows:
        firsts.setdefault(window.tool, window)
    return list(firsts.values())


def _tool_of(runner: ServerRunner, window: Window) -> DeclaredTool:
    return DeclaredTool(runner.history.tools.get(str(window.tool), {}))
