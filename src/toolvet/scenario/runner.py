"""Run scenarios, resume a run that was interrupted, or judge a stored run again."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import convert, structs, to_builtins

from toolvet import __version__
from toolvet.config import Config, known_secrets
from toolvet.errors import UsageError
from toolvet.scenario import plan, store
from toolvet.scenario.coverage import coverage
from toolvet.scenario.judge import judge
from toolvet.scenario.local import Executor, locally
from toolvet.scenario.model import FORMAT, Run, Selection, TrialRecord, trace_name
from toolvet.scenario.preflight import prepare
from toolvet.scenario.requirements import chains
from toolvet.scenario.setting import Setting
from toolvet.scenario.summary import summarize
from toolvet.scenario.trial import TrialResult
from toolvet.scenario.versions import known_beforehand, of_checks
from toolvet.trace import Integrity, Masker, read, verify


class StoredRun(NamedTuple):
    """A run and the folder that holds it."""

    folder: Path
    run: Run


Progress = Callable[[Run, int, int], None]
"""Called at the start and after each trial with the run, the number of finished trials and the number that failed."""


def _silent(*_: object) -> None:
    pass


async def run_scenarios(
    config: Config,
    selection: Selection | None = None,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: Progress = _silent,
) -> StoredRun:
    """Run the selected scenarios and store the run. If one is refused, `UsageError` is raised before any starts."""
    selection = selection or Selection()
    settings = [prepare(config, scenario) for scenario in plan.select(config, selection)]
    seed = int.from_bytes(os.urandom(3)) if seed is None else seed
    run = Run(
        format=FORMAT,
        id=store.new_id(),
        toolvet=__version__,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        selection=selection,
        planned=sum(1 for setting in settings for _ in plan.trials(setting, selection, seed)),
        definitions={setting.scenario.name: known_beforehand(setting) for setting in settings},
    )
    return await _carry_out(config, settings, StoredRun(store.runs_folder(config) / run.id, run), executor, progress)


async def resume(
    config: Config, folder: Path, *, executor: Executor | None = None, progress: Progress = _silent
) -> StoredRun:
    """Run the trials that a stored run lacks, and those that could not be run before."""
    run = store.read_run(folder)
    settings = [prepare(config, scenario) for scenario in plan.select(config, run.selection)]
    now = {setting.scenario.name: known_beforehand(setting) for setting in settings}
    if changed := list(_changes(run.definitions, now)):
        raise UsageError(
            f"the run {run.id} cannot be resumed, because its new trials would not be comparable with its old ones. "
            f"These have changed: {', '.join(changed)}. Start a new run."
        )
    planned = {spec.id for spec in _specs(settings, run)}
    kept = [trial for trial in run.trials if trial.broken is None and trial.id in planned]
    run = structs.replace(run, planned=len(planned), trials=kept)
    return await _carry_out(config, settings, StoredRun(folder, run), executor, progress)


def judge_again(config: Config, folder: Path, *, threshold: float | None = None) -> StoredRun:
    """Judge the stored traces by the scenarios as they are now, into a new run. Nothing is started."""
    old = store.read_run(folder)
    selection = old.selection if threshold is None else structs.replace(old.selection, threshold=threshold)
    by_name = structs.replace(selection, names=tuple(old.definitions), tags=(), severity=None, split=None)
    scenarios = [scenario for scenario in plan.select(config, by_name) if scenario.name in old.definitions]
    settings = {scenario.name: prepare(config, scenario, to_run=False) for scenario in scenarios}
    run = structs.replace(
        old,
        id=store.new_id(),
        toolvet=__version__,
        selection=selection,
        definitions={name: old.definitions[name] | {"checks": of_checks(each)} for name, each in settings.items()},
        judged_from=old.id,
        trials=[],
    )
    with store.writing(store.runs_folder(config) / run.id, run) as writer:
        for trial in old.trials:
            writer.add(*_judged(settings[trial.scenario], folder, trial))
        return _conclude(config, list(settings.values()), run, writer)


def _judged(setting: Setting, folder: Path, trial: TrialRecord) -> TrialResult:
    path = folder / trace_name(trial.id)
    if (checked := verify(path)).integrity is Integrity.WHOLE:
        return TrialResult(judge(setting, read(path)), path.read_bytes())
    broken = f"its trace is {checked.integrity}: {checked.detail}"
    record = structs.replace(trial, trace=trace_name(trial.id), succeeded=False, broken=broken, verdicts=())
    return TrialResult(record, path.read_bytes())


async def _carry_out(
    config: Config, settings: list[Setting], stored: StoredRun, executor: Executor | None, progress: Progress
) -> StoredRun:
    run = stored.run
    with store.writing(stored.folder, run) as writer:
        failed = {trial.id for trial in run.trials if not trial.succeeded}

        def deliver(result: TrialResult) -> None:
            writer.add(*result)
            if not result.record.succeeded:
                failed.add(result.record.id)
            progress(run, len(writer.trials), len(failed))

        progress(run, len(writer.trials), len(failed))
        missing = (spec for spec in _specs(settings, run) if spec.id not in writer.trials)
        await (executor or locally())(missing, deliver)
        return _conclude(config, settings, run, writer)


def _conclude(config: Config, settings: list[Setting], run: Run, writer: store.RunWriter) -> StoredRun:
    """Summarize the trials, and store the run with its summaries."""
    place = {spec.id: number for number, spec in enumerate(_specs(settings, run))}
    trials = sorted(writer.trials.values(), key=lambda trial: place.get(trial.id, len(place)))
    scenarios = [setting.scenario for setting in settings]
    summaries = [
        summarize(each, run.definitions[each.name], [trial for trial in trials if trial.scenario == each.name])
        for each in scenarios
    ]
    run = structs.replace(
        run,
        scenarios=summaries,
        requirements=chains(config, scenarios, summaries),
        coverage=coverage(scenarios, summaries),
        trials=[],
    )
    # The trials come from masked traces, but the rest quotes the configuration.
    run = convert(Masker(known_secrets(config)).without_secrets(to_builtins(run, str_keys=True)), Run, str_keys=True)
    writer.describe(run)
    return StoredRun(writer.folder, structs.replace(run, trials=trials))


def _specs(settings: list[Setting], run: Run) -> Iterator[plan.TrialSpec]:
    return (spec for setting in settings for spec in plan.trials(setting, run.selection, run.seed))


def _changes(old: dict[str, dict[str, str]], new: dict[str, dict[str, str]]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield f'the choice of scenarios ("{name}")'
        else:
            changed = [key for key in old[name] | new[name] if old[name].get(key) != new[name].get(key)]
            yield from (f'the {key} of "{name}"' for key in changed)
