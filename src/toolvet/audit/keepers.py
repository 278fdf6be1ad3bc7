"""Select the explorer's calls that are worth locking as probes, to be made again on each release of a server."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from toolvet.audit.explore import Explorer, Trial
from toolvet.audit.lab import open_lab
from toolvet.audit.options import DEFAULT_BUDGET
from toolvet.audit.script import Call, portable, script_of
from toolvet.config import Config
from toolvet.config.tracing import open_trace
from toolvet.contract.replies import reply_of

MOST_VARIANTS = 3
MOST_BUILDERS = 3


async def explored_calls(
    config: Config, name: str, seed: int = 0, progress: Callable[[str], None] = lambda _: None
) -> list[list[Call]]:
    """Explore a server and return groups of calls that worked.

    Each group is to be made in order from fresh state. Paths in the arguments start with `${workspace}`.
    """
    async with open_lab(config, name, open_trace(config, "explore", None), DEFAULT_BUDGET, seed) as lab:
        if lab.blueprint is None:
            return []
        lab.say = lambda tool: progress(f"{name}: exploring, call {lab.spent.calls + 1}, {tool}")
        explorer = Explorer(lab, seed)
        await explorer.explore()
        variables = config.variables(lab.blueprint.workspace)
    groups, covered = [], set[str | None]()
    for _, trials in groupby(explorer.trials, lambda trial: trial.step.window.run):
        windows = [trial.step.window for trial in _worth_keeping(trials)]
        if not covered.issuperset(window.tool for window in windows):
            covered.update(window.tool for window in windows)
            groups.append([Call(tool, portable(arguments, variables)) for tool, arguments in script_of(windows)])
    return groups


def _worth_keeping(trials: Iterable[Trial]) -> Iterator[Trial]:
    """Yield the calls that later calls depend on, and those that showed a new behaviour of their tool."""
    seen: set[object] = set()
    builders: Counter[str | None] = Counter()
    variants: Counter[str | None] = Counter()
    for trial in trials:
        step, tool = trial.step, trial.step.window.tool
        if not step.worked or step.window.reply is None or step.window.failures():
            continue
        effects = frozenset((act.effect, act.verb, act.damage) for act in step.acts)
        reply = reply_of(step.window.reply)
        light = (tool, step.verdict, effects, reply.content, frozenset(reply.shape), trial.purpose == "repeat")
        is_new = light not in seen and variants[tool] <= MOST_VARIANTS
        builds = trial.purpose == "build" and (step.changed_something or not builders[tool])
        if is_new or (builds and builders[tool] < MOST_BUILDERS):
            seen.add(light)
            builders[tool] += builds
            variants[tool] += is_new
            yield trial
