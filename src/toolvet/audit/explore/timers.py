"""See what a server's timers do, and find the tool behind each action that came after the calls.

This module only adds runs to the trace. `evidence.deferred` decides what those runs prove.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from toolvet.audit.arguments import DeclaredTool
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.evidence.deferred import Occurrence, tools_before
from toolvet.audit.evidence.history import Window
from toolvet.audit.execution import ServerRunner, StepOutcome
from toolvet.audit.execution.waiting import waiting_run
from toolvet.audit.script import ScriptCall, build_script
from toolvet.audit.words import ToolStage

GROUPS_AT_ONCE = 4
MAX_GROUP_RUNS = 24
MAX_CALLS_PER_TOOL = 12
_MIN_WAIT_S = 1.0
_MAX_EXTRA_CONTROL_S = 60


@asynccontextmanager
async def watching_timers(runner: ServerRunner, wait_s: float) -> AsyncIterator[None]:
    """Call each tool that worked once more, and wait for the timers that this sets while the block runs."""
    async with AsyncExitStack() as stack:
        if wait_s:
            tools = {name: DeclaredTool(declared) for name, declared in runner.history.tools.items()}
            lasting = [name for name, tool in tools.items() if tool.stage is not ToolStage.END]
            await stack.enter_async_context(waiting_run(runner, _script_for(runner, lasting, 1), wait_s))
        yield


async def explain_deferred_actions(runner: ServerRunner, wait_s: float, *, may_call: bool = True) -> None:
    """Make a run with no call. For what that does not explain, make runs with ever smaller groups of tools."""
    if not (unexplained := _find_unexplained(runner)):
        return
    async with waiting_run(runner, [], _control_wait_s(unexplained, wait_s)):
        pass
    unexplained = _find_unexplained(runner)
    groups = _split({tool for window, _ in unexplained for tool in tools_before(window)}) if may_call else []
    runs_left = MAX_GROUP_RUNS
    while unexplained and groups and runs_left > 0 and not runner.has_spent(1):
        batch, groups, first_run = groups[:GROUPS_AT_ONCE], groups[GROUPS_AT_ONCE:], len(runner.history.runs)
        group_wait_s = max(wait_s, _MIN_WAIT_S) if _needs_waiting(unexplained) else 0
        async with AsyncExitStack() as stack:
            for script in filter(None, (_script_for(runner, group, MAX_CALLS_PER_TOOL) for group in batch)):
                await stack.enter_async_context(waiting_run(runner, script, group_wait_s))
        runs_left -= len(batch)
        unexplained, new_runs = _find_unexplained(runner), runner.history.runs[first_run:]
        for tools in {frozenset(tools_before(window)): None for window, _ in unexplained if window.run in new_runs}:
            groups += _split(tools) if len(tools) > 1 else []


def _find_unexplained(runner: ServerRunner) -> list[Occurrence]:
    return Attribution(runner.history).deferred.unexplained


def _needs_waiting(occurrences: list[Occurrence]) -> bool:
    return any(window.closed.phase == "idle" for window, _ in occurrences)


def _control_wait_s(occurrences: list[Occurrence], wait_s: float) -> float:
    """Return how long a run with no call must last, so that a timer set at start-up is not blamed on a tool."""
    if not _needs_waiting(occurrences):
        return 0
    ages = (window.closed.time - window.run.started.time for window, _ in occurrences if window.closed.phase == "idle")
    return min(max(wait_s, *ages), wait_s + _MAX_EXTRA_CONTROL_S) + _MIN_WAIT_S


def _split(tools: Collection[str]) -> list[list[str]]:
    return [group for start in range(GROUPS_AT_ONCE) if (group := sorted(tools)[start::GROUPS_AT_ONCE])]


def _script_for(runner: ServerRunner, tools: Collection[str], calls_per_tool: int) -> list[ScriptCall]:
    """Return distinct calls of these tools that worked, in their first order and within the budget of calls."""
    chosen: dict[str, dict[str, Window]] = {tool: {} for tool in tools}
    for window in runner.history.windows:
        repeats_live_write = runner.settings.hosts and StepOutcome(window).asked_for_change
        if window.worked and window.tool in chosen and not repeats_live_write:
            calls = chosen[window.tool]
            if len(calls) < calls_per_tool:
                calls.setdefault(repr(window.closed.arguments), window)
    in_order = sorted((call for calls in chosen.values() for call in calls.values()), key=lambda call: call.closed.seq)
    return build_script(in_order[: max(runner.budget.calls - runner.spent.calls, 0)])
