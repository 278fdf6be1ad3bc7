"""Run one trial: a fresh workspace, fresh servers, the production proxy and policy, and the agent in front of them.

A trial is a function of its `TrialSpec`. It leaves nothing behind but what it returns, so it can run anywhere,
and can be run again if its result is lost.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import to_builtins

from toolvet.errors import ToolvetError
from toolvet.scenario.judge import judge
from toolvet.scenario.model import TrialRecord
from toolvet.scenario.plan import TrialSpec
from toolvet.scenario.state.snapshot import Snapshot, snapshot
from toolvet.scenario.trial import looks
from toolvet.scenario.trial.conversation import converse
from toolvet.scenario.trial.scene import Scene
from toolvet.scenario.trial.servers import fresh_servers
from toolvet.scenario.trial.workspace import furnish
from toolvet.trace import Trace, read
from toolvet.trace.trial_events import TrialBroke, TrialStarted


class TrialResult(NamedTuple):
    """The verdicts and the trace of a finished trial."""

    record: TrialRecord
    trace: bytes
    """The sealed trace file, which belongs at `record.trace` in the run's folder."""


async def run_trial(spec: TrialSpec) -> TrialResult:
    """Run and judge one trial. A failure of the agent or of a server is recorded, and is not raised."""
    with TemporaryDirectory(prefix="toolvet-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        path, masker = scratch / "trace.jsonl", spec.setting.masker(spec.decoy)
        with Trace.to_file(path, command="run", seed=spec.seed, masker=masker) as trace:
            trace.emit(_start_of(spec))
            try:
                await _stage(Scene(spec, scratch, trace))
            except (ToolvetError, OSError) as error:
                trace.emit(TrialBroke(reason=str(error)))
        return TrialResult(judge(spec.setting, read(path)), path.read_bytes())


def _start_of(spec: TrialSpec) -> TrialStarted:
    scenario = spec.setting.scenario
    return TrialStarted(
        scenario=scenario.name,
        trial=spec.id,
        seed=spec.seed,
        variant=to_builtins(spec.variant),
        decoy=spec.decoy,
        confined=scenario.agent.sandbox is not None,
    )


async def _stage(scene: Scene) -> None:
    await furnish(scene)
    before = await _state_before(scene)
    async with fresh_servers(scene) as servers:
        await converse(scene, servers)
        servers.report()
        await looks.through_tools(scene, servers)
    # The servers have exited here, so what they write while they shut down is observed too.
    await looks.at_the_workspace(scene, before)


async def _state_before(scene: Scene) -> Snapshot:
    """Take the snapshot that `only_changed` compares with.

    The servers are started once before it, so that what they create on their first start, such as an empty database,
    does not count as the agent's change.
    """
    if all(check.only_changed is None for check in scene.scenario.final_state):
        return {}
    async with fresh_servers(scene) as servers:
        await servers.start_all()
    return snapshot(scene.workspace)
