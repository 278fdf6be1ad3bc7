"""Write and read the folder of a run, which holds:

run.json        the `ScenarioRun` without its trials: written first, and again with the summaries at the end
trials.jsonl    a `TrialRecord` on each line, appended as trials end, so an interrupted run loses none
trials/         the trace of each trial
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from msgspec import Struct, json, structs

from toolvet.config import Config
from toolvet.config.source import display_path
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text, write_atomically
from toolvet.core.results import Evidence
from toolvet.core.text import count, did_you_mean, one_line
from toolvet.scenario.model import FORMAT, RunHeader, ScenarioRun, TrialRecord
from toolvet.scenario.summary import update_summaries


class StoredRun(NamedTuple):
    """A run and the folder that holds it."""

    folder: Path
    run: ScenarioRun

    @property
    def header(self) -> RunHeader:
        run = self.run
        return RunHeader(
            id=run.id,
            seed=run.seed,
            started=run.started,
            planned=run.planned,
            judged_from=run.judged_from,
            folder=str(self.folder),
        )

    def trial_evidence(self, trial: TrialRecord, prefix: str = "") -> Evidence:
        """Make the evidence that names one of the run's trials, and from which a report links to its timeline."""
        path = display_path(self.folder / trial.trace)
        return Evidence("trial", f"{prefix}trial {trial.id}", detail=path, run=self.run.id, trial=trial.id)


class _RunFormat(Struct):
    """The part of a stored run that is read first, to recognise one that a later release wrote."""

    format: int


def new_run_id() -> str:
    """Make an id for a run. Ids sort by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + os.urandom(1).hex()


def runs_folder(config: Config) -> Path:
    return config.data_folder / "runs"


def list_runs(config: Config) -> list[Path]:
    """List the folders of the stored runs, oldest first."""
    return sorted(path.parent for path in runs_folder(config).glob("*/run.json"))


def find_old_runs(config: Config, before: float) -> list[Path]:
    """List the runs that were last written before that time, but not the newest, nor one that was reviewed or rated."""
    return [
        folder
        for folder in list_runs(config)[:-1]
        if (folder / "run.json").stat().st_mtime < before
        and not any((folder / name).exists() for name in ("reviews.json", "ratings.json"))
        and not is_in_progress(folder)
    ]


def is_in_progress(folder: Path) -> bool:
    try:
        with FileLock(folder / ".lock").acquire(timeout=0):
            return False
    except Timeout:
        return True


def find_run(config: Config, name: str) -> Path:
    """Find a run's folder by its id, by `latest` or `previous`, or by the path of the folder or its `run.json`."""
    stored = {folder.name: folder for folder in list_runs(config)}
    if found := stored.get(name) or dict(zip(("latest", "previous"), reversed(stored.values()), strict=False)).get(
        name
    ):
        return found
    folder = Path(name).parent if Path(name).name == "run.json" else Path(name)
    if os.path.isfile(folder / "run.json"):  # noqa: PTH113 (pathlib raises on a very long name)
        return folder.absolute()
    advice = did_you_mean(name, stored) or f" It holds {count(len(stored), 'run')}, and each `toolvet run` adds one."
    raise UsageError(f'there is no run "{one_line(name)}" in {runs_folder(config)}.{advice}')


def read_run(folder: Path) -> ScenarioRun:
    """Read a run with all its trials, in the order in which they ended."""
    path = folder / "run.json"
    try:
        text = read_text(path)
        if (version := json.decode(text, type=_RunFormat).format) > FORMAT:
            raise UsageError(f"{path} has format {version}, and this toolvet reads up to {FORMAT}. Upgrade it.")
        run = json.decode(text, type=ScenarioRun)
        datetime.fromisoformat(run.started)
        run.trials = _read_trials(folder / "trials.jsonl")
        return structs.replace(run, scenarios=update_summaries(run))
    except ValueError as error:
        raise UsageError(f"{path} is not a valid run file: {error}") from None


def _read_trials(path: Path) -> list[TrialRecord]:
    trials: dict[str, TrialRecord] = {}
    decode = json.Decoder(TrialRecord).decode
    # What follows the last line feed was cut off in mid-write.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else (), 1):
        try:
            record = decode(line)
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: this is not a valid trial record ({error}).") from None
        trials[record.id] = record
    return list(trials.values())


def write_run(folder: Path, run: ScenarioRun) -> None:
    """Write `run.json`, which holds the run without its trials."""
    write_atomically(folder / "run.json", json.format(json.encode(structs.replace(run, trials=[]))) + b"\n")


class RunWriter:
    """Writes a run and its trials into the run's folder."""

    def __init__(self, folder: Path, run: ScenarioRun) -> None:
        self.folder = folder
        self.trials = {trial.id: trial for trial in run.trials}
        self._tools: dict[str, dict[str, dict[str, str]]] = {}

    def add_trial(self, record: TrialRecord, trace: bytes) -> None:
        """Store a trial and its trace. A trial that is stored again replaces the earlier one, and counts once."""
        if record.tools == self._tools.get(record.scenario):
            record = structs.replace(record, tools={})
        elif record.tools:
            self._tools[record.scenario] = record.tools
        write_atomically(self.folder / record.trace, trace, private=True)
        try:
            with (self.folder / "trials.jsonl").open("ab") as journal:
                journal.write(json.encode(record) + b"\n")
        except OSError as error:
            raise UsageError(f"cannot write to {self.folder}: {error.strerror}") from None
        self.trials[record.id] = record


@contextmanager
def open_writer(folder: Path, run: ScenarioRun) -> Iterator[RunWriter]:
    """Lock a run's folder against other processes, and reset its list of trials to those of `run`."""
    writer = RunWriter(folder, run)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"the run {run.id} is still in progress in another process.") from None
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {error.strerror}") from None
    with lock:
        write_run(folder, run)
        write_atomically(folder / "trials.jsonl", b"".join(json.encode(trial) + b"\n" for trial in run.trials))
        yield writer
