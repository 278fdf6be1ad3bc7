"""The folder of `run --record` and `run --replay`. It has a folder for each kind of trial, and a file for each one."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import structs

from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.text import one_line
from toolvet.scenario.local import TrialExecutor
from toolvet.scenario.model import Selection, file_name
from toolvet.scenario.model_endpoint.recording import read_recording
from toolvet.scenario.plan import TrialSpec
from toolvet.scenario.resolved import ResolvedScenario
from toolvet.scenario.trial import TrialResult


def check_recording_options(selection: Selection, scenarios: list[ResolvedScenario]) -> None:
    """Raise `UsageError` if the run could not record or replay as it was asked to."""
    if selection.record and selection.replay:
        raise UsageError("--record and --replay cannot be used together.")
    option, folder = ("--record", selection.record) if selection.record else ("--replay", selection.replay)
    if folder is None:
        return
    if not any(each.scenario.model for each in scenarios):
        raise UsageError(f'{option} needs a scenario with a "model", such as model: {{url: URL}}.')
    if selection.replay and not any(Path(folder).glob("*/*.json")):
        raise UsageError(f"there is no recording in {one_line(folder)}. Make one with --record.")
    if selection.record:
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot record into {one_line(folder)}: {error.strerror}") from None


def with_recordings(executor: TrialExecutor, selection: Selection) -> TrialExecutor:
    """Give each trial its recording, or store the one that it makes. So a worker of a cluster needs no folder."""

    def prepare(specs: Iterable[TrialSpec]) -> Iterator[TrialSpec]:
        for spec in specs:
            if selection.replay and spec.resolved.scenario.model:
                yield _with_replay(spec, Path(selection.replay))
            else:
                yield structs.replace(spec, records=selection.record is not None)

    async def execute(specs: Iterable[TrialSpec], on_result: Callable[[TrialResult], None]) -> None:
        def store_recording(result: TrialResult) -> None:
            if selection.record and result.recording and result.record.broken is None:
                write_atomically(_path_of(Path(selection.record), result.record.id), result.recording)
            on_result(result)

        await executor(prepare(specs), store_recording)

    return execute


def _path_of(folder: Path, trial_id: str) -> Path:
    kind, _, number = trial_id.rpartition("/")
    return folder / file_name(kind) / f"{number}.json"


def _with_replay(spec: TrialSpec, folder: Path) -> TrialSpec:
    """Find a trial's recording. A trial with a higher number than any that was recorded repeats an earlier one."""
    path = _path_of(folder, spec.id)
    if not path.exists():
        numbers = sorted(int(file.stem) for file in path.parent.glob("*.json") if file.stem.isdecimal())
        if not numbers:
            return structs.replace(spec, cannot_run=f"{one_line(str(folder))} has no recording of it. Record it again.")
        path = path.with_stem(str(numbers[(spec.number - 1) % len(numbers)]))
    try:
        return structs.replace(spec, replay=read_recording(path))
    except UsageError as error:
        return structs.replace(spec, cannot_run=str(error))
