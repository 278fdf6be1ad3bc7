"""Select the explorer's calls that are worth locking as probes, to be made again on each release of a server."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from toolvet.audit.execution import open_runner
from toolvet.audit.explore import ExploredCall, Explorer
from toolvet.audit.options import DEFAULT_BUDGET
from toolvet.audit.script import ScriptCall, build_script, make_portable
from toolvet.config import Config
from toolvet.config.tracing import open_trace
from toolvet.servers.replies import to_locked_reply

MAX_VARIANTS = 3
MAX_SETUP_CALLS = 3


async def explore_for_probes(
    config: Config,
    name: str,
    seed: int = 0,
    progress: Callable[[str], None] = lambda _: None,
    live_writes: bool = False,
) -> list[list[ScriptCall]]:
    """Explore a server and return groups of calls that worked or that reached a service.

    Each group is to be made in order from fresh state. Paths in the arguments start with `${workspace}`.
    """
    async with open_runner(
        config, name, open_trace(config, "explore", None), DEFAULT_BUDGET, seed, live_writes
    ) as runner:
        if runner.template is None:
            return []
        runner.on_call = lambda tool: progress(runner.describe_call(tool))
        explorer = Explorer(runner, seed)
        await explorer.explore()
        variables = config.variables(runner.template.workspace)
    groups, covered = [], set[str | None]()
    for _, calls in groupby(explorer.calls, lambda call: call.step.window.run):
        windows = [call.step.window for call in _select_calls(calls)]
        if not covered.issuperset(window.tool for window in windows):
            covered.update(window.tool for window in windows)
            groups.append(
                [ScriptCall(tool, make_portable(arguments, variables)) for tool, arguments in build_script(windows)]
            )
    return groups


def _select_calls(calls: Iterable[ExploredCall]) -> Iterator[ExploredCall]:
    """Yield the calls that later calls depend on, and those that showed a new behaviour of their tool."""
    seen: set[object] = set()
    setup_counts: Counter[str | None] = Counter()
    variant_counts: Counter[str | None] = Counter()
    for call in calls:
        step, tool = call.step, call.step.window.tool
        # A write that was asked for counts, although the stand-in's answer then made the call fail.
        requests = frozenset((action.key, *action.operation.fields) for action in step.actions if action.operation)
        if not (step.worked or requests) or step.window.reply is None or step.window.sensor_failures():
            continue
        effects = frozenset(
            (action.effect, action.verb, action.damage) for action in step.actions if not action.operation
        )
        reply = to_locked_reply(step.window.reply, step.window.tool)
        behaviour = (tool, step.verdict, effects, reply.content, frozenset(reply.shape), call.purpose == "repeat")
        writes = {(tool, action.key) for action in step.actions if action.changes_service}
        is_new = not seen >= writes or ((behaviour, requests) not in seen and variant_counts[tool] <= MAX_VARIANTS)
        is_setup = call.purpose == "build" and step.worked and (step.changed_something or not setup_counts[tool])
        if is_new or (is_setup and setup_counts[tool] < MAX_SETUP_CALLS):
            seen |= {(behaviour, requests), *writes}
            setup_counts[tool] += is_setup
            variant_counts[tool] += is_new
            yield call
