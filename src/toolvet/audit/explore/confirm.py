"""Repeat each candidate finding from fresh state, in as few calls as possible.

This module only adds runs to the trace. The checks decide what those runs prove.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolvet.audit.arguments import Tool
from toolvet.audit.checks import CHECKS, told
from toolvet.audit.checks.lead import AuditCheck, Subject
from toolvet.audit.evidence.conduct import Conduct, may_be_set_up
from toolvet.audit.evidence.history import Run, Window
from toolvet.audit.lab import Lab, Step
from toolvet.audit.script import Call, script_of
from toolvet.audit.words import Stage
from toolvet.results import Severity

PATIENCE_S = 1.0
MOST_SHRINKS = 5
MOST_CONTROL_CALLS = 6
MOST_RECENT_TOOLS = 10
MOST_WARNINGS = 6
"""Every error is confirmed. Warnings are limited because they can be many, as when all tools call one host."""


class _Suspicion(NamedTuple):
    """A candidate finding that has yet to be repeated from fresh state."""

    check: AuditCheck
    tool: str
    kind: str
    severity: Severity
    window: Window


async def confirm(lab: Lab) -> None:
    """Make the control runs, and then try to reproduce each candidate finding until the budget runs out."""
    conduct = Conduct(lab.history)
    if firsts := _possible_lazy_starts(conduct) | {suspicion.tool for suspicion in _suspicions(conduct)}:
        await _control(lab, conduct, firsts)
    for window in conduct.windows(None):
        if window.closed.phase == "idle" and any(not act.excuse for act in conduct.acts[window]):
            await _look_for_late_effects(lab, window)
    done: list[_Suspicion] = []
    while not lab.has_spent(1) and (suspicion := _next(lab, done)):
        done.append(suspicion)
        await _reproduce(lab, suspicion)


def _next(lab: Lab, done: list[_Suspicion]) -> _Suspicion | None:
    enough_warnings = sum(suspicion.severity is Severity.WARNING for suspicion in done) >= MOST_WARNINGS
    known = {suspicion[:3] for suspicion in done}
    waiting = [suspicion for suspicion in _suspicions(Conduct(lab.history)) if suspicion[:3] not in known]
    errors = [suspicion for suspicion in waiting if suspicion.severity is Severity.ERROR]
    return next(iter(errors or ([] if enough_warnings else waiting)), None)


def _suspicions(conduct: Conduct) -> Iterator[_Suspicion]:
    for tool in conduct.history.tools:
        for check in CHECKS:
            for lead in told(check, Subject(conduct, tool))[:1]:
                if (
                    lead.window
                    and lead.severity is not Severity.NOTE
                    and lead.window.run.started.purpose != "reproduce"
                ):
                    yield _Suspicion(check, tool, lead.kind, lead.severity, lead.window)


def _possible_lazy_starts(conduct: Conduct) -> set[str]:
    """Return the tools that did something unasked that no other call did, which may be start-up work."""
    seen: dict[tuple[str, str], list[str | None]] = {}
    for window, acts in conduct.acts.items():
        for act in acts:
            if not act.excuse and not act.asked and may_be_set_up(window, act):
                seen.setdefault(act.key, []).append(window.tool)
    return {tools[0] for tools in seen.values() if len(tools) == 1 and tools[0]}


async def _control(lab: Lab, conduct: Conduct, suspects: set[str]) -> None:
    """Make a control run, which shows what the server does with no call, and when another tool is called first."""
    firsts = _first_of_each_tool([window for window in lab.history.windows if window.is_call and Step(window).worked])
    others = [window for window in firsts if window.tool not in suspects]
    script = script_of([*others[:MOST_CONTROL_CALLS], *reversed([w for w in firsts if w.tool in suspects][1:3])])
    if not lab.has_spent(1):
        async with lab.fresh("control") as bench:
            await bench.idle(PATIENCE_S / 4)
            await bench.idle(PATIENCE_S)
            await bench.play(script)


async def _look_for_late_effects(lab: Lab, window: Window) -> None:
    """Make the calls before this window again, with a wait after each."""
    before = _worked_before(window)
    recent = _first_of_each_tool(before[::-1])[:MOST_RECENT_TOOLS]
    makers = [maker for maker in makers_of(lab, window) if maker not in recent]
    if recent and not lab.has_spent(1):
        async with lab.fresh("control") as bench:
            await bench.play(script_of(sorted([*makers, *recent], key=lambda call: call.index)), pause_s=PATIENCE_S)


async def _reproduce(lab: Lab, suspicion: _Suspicion) -> None:
    window = suspicion.window
    last = next(call for call in reversed(window.run.calls) if call.index <= window.index)
    ending = [last] * (2 if suspicion.kind == "repeats" else 1)
    makers, everything = makers_of(lab, last), _worked_before(last)
    creators = [maker for maker in makers if _tool(lab, maker).stage is Stage.CREATE]
    preludes = list(dict.fromkeys(map(tuple, [[], creators, makers, everything])))
    for prelude in preludes:
        if await _shows(lab, suspicion, script_of([*prelude, *ending])):
            await _shrink(lab, suspicion, list(prelude), ending)
            return
    await _look_for_late_effects(lab, last)


async def _shrink(lab: Lab, suspicion: _Suspicion, prelude: list[Window], ending: list[Window]) -> None:
    """Shrink a reproduction: halve the calls that precede the suspect call, and then drop its optional arguments."""
    tries = MOST_SHRINKS
    while len(prelude) > 1 and tries > 0:
        middle = len(prelude) // 2
        for half in (prelude[:middle], prelude[middle:]):
            tries -= 1
            if await _shows(lab, suspicion, script_of([*half, *ending])):
                prelude = half
                break
        else:
            break
    script = script_of([*prelude, *ending])
    start, (tool, arguments) = script[: len(prelude)], script[-1]
    optional = [
        slot.name for slot in _tool(lab, ending[0]).root.members if not slot.required and slot.name in arguments
    ]
    for name in optional[:MOST_SHRINKS] if len(optional) > 1 else ():
        fewer = {key: value for key, value in arguments.items() if key != name}
        if await _shows(lab, suspicion, [*start, *[Call(tool, fewer)] * len(ending)]):
            arguments = fewer


async def _shows(lab: Lab, suspicion: _Suspicion, script: Sequence[Call]) -> bool:
    """Run the script from fresh state, and tell whether the candidate finding occurs again."""
    if lab.has_spent(1):
        return False
    async with lab.fresh("reproduce") as bench:
        steps = await bench.play(script)
        run = lab.history.runs[-1]
        if steps and steps[-1].worked and not _is_seen(lab, suspicion, run):
            await bench.idle(PATIENCE_S, after=steps[-1])
    return _is_seen(lab, suspicion, run)


def _is_seen(lab: Lab, suspicion: _Suspicion, run: Run) -> bool:
    leads = suspicion.check.leads(Subject(Conduct(lab.history), suspicion.tool))
    return any(lead.kind == suspicion.kind and lead.window and lead.window.run is run for lead in leads)


def _worked_before(window: Window) -> list[Window]:
    return [call for call in window.run.calls if call.index < window.index and Step(call).worked]


def makers_of(lab: Lab, window: Window) -> list[Window]:
    """Return the earlier calls that this call probably depends on.

    Those are the first call of each tool that creates or adds data, and any call that supplied one of its values.
    """
    before = _worked_before(window)
    makers = {call for call in _first_of_each_tool(before) if _tool(lab, call).stage in (Stage.CREATE, Stage.ADD)}
    for text in window.given:
        sources = (call for call in before if text in call.given or text in Step(call).text)
        makers.update(source for source in [next(sources, None)] if source and len(text) > 1)
    return sorted((maker for maker in makers if maker.tool != window.tool), key=lambda call: call.index)


def _first_of_each_tool(windows: list[Window]) -> list[Window]:
    firsts: dict[str | None, Window] = {}
    for window in windows:
        firsts.setdefault(window.tool, window)
    return list(firsts.values())


def _tool(lab: Lab, window: Window) -> Tool:
    return Tool(lab.history.tools.get(str(window.tool), {}))
