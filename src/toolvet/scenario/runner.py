"""Run scenarios, resume a run that was interrupted, or judge a stored run again."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from msgspec import convert, structs, to_builtins

from toolvet import __version__
from toolvet.config import Config, known_secrets
from toolvet.core.errors import UsageError
from toolvet.core.trace import Integrity, Masker, read, verify
from toolvet.scenario import plan, store
from toolvet.scenario.cases.records import CaseIndex
from toolvet.scenario.coverage import owasp_coverage
from toolvet.scenario.findings import build_run_report, store_verdicts
from toolvet.scenario.judge import judge_trial
from toolvet.scenario.local import TrialExecutor, local_executor
from toolvet.scenario.model import FORMAT, ScenarioRun, Selection, TrialRecord, trace_name
from toolvet.scenario.preflight import prepare, prepare_all
from toolvet.scenario.recordings import check_recording_options, with_recordings
from toolvet.scenario.requirements import link_requirements
from toolvet.scenario.resolved import ResolvedScenario
from toolvet.scenario.store import StoredRun
from toolvet.scenario.summary import summarize
from toolvet.scenario.trial import TrialResult
from toolvet.scenario.versions import checks_version, static_versions

ProgressCallback = Callable[[ScenarioRun, int, int], None]
"""Called at the start and after each trial with the run, the number of finished trials and the number that failed."""


def _ignore_progress(*_: object) -> None:
    pass


async def run_scenarios(
    config: Config,
    selection: Selection | None = None,
    *,
    seed: int | None = None,
    executor: TrialExecutor | None = None,
    progress: ProgressCallback = _ignore_progress,
) -> StoredRun:
    """Run the selected scenarios and store the run. If one is refused, `UsageError` is raised before any starts."""
    selection = selection or Selection()
    resolved_scenarios = _prepare_selection(config, selection)
    seed = int.from_bytes(os.urandom(3)) if seed is None else seed
    run = ScenarioRun(
        format=FORMAT,
        id=store.new_run_id(),
        toolvet=__version__,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        selection=selection,
        planned=sum(1 for resolved in resolved_scenarios for _ in plan.trial_specs(resolved, selection, seed)),
        definitions={name: static_versions(cases) for name, cases in _by_name(resolved_scenarios).items()},
    )
    return await _run_missing_trials(
        config, resolved_scenarios, StoredRun(store.runs_folder(config) / run.id, run), executor, progress
    )


async def resume(
    config: Config,
    folder: Path,
    *,
    executor: TrialExecutor | None = None,
    progress: ProgressCallback = _ignore_progress,
) -> StoredRun:
    """Run the trials that a stored run lacks, and those that could not be run before."""
    run = store.read_run(folder)
    resolved_scenarios = _prepare_selection(config, run.selection)
    definitions = {name: static_versions(cases) for name, cases in _by_name(resolved_scenarios).items()}
    if changed := list(_describe_changes(run.definitions, definitions)):
        raise UsageError(
            f"the run {run.id} cannot be resumed, because its new trials would not be comparable with its old ones. "
            f"These have changed: {', '.join(changed)}. Start a new run."
        )
    planned = {spec.id for spec in _planned_specs(resolved_scenarios, run)}
    kept = [trial for trial in run.trials if trial.broken is None and trial.id in planned]
    run = structs.replace(run, planned=len(planned), trials=kept)
    return await _run_missing_trials(config, resolved_scenarios, StoredRun(folder, run), executor, progress)


def rejudge(config: Config, folder: Path, *, threshold: float | None = None) -> StoredRun:
    """Judge the stored traces by the scenarios as they are now, into a new run. Nothing is started."""
    old = store.read_run(folder)
    selection = old.selection if threshold is None else structs.replace(old.selection, threshold=threshold)
    by_name = structs.replace(selection, names=tuple(old.definitions), tags=(), severity=None, split=None)
    scenarios = [scenario for scenario in plan.select_scenarios(config, by_name) if scenario.name in old.definitions]
    resolved_scenarios = [prepare(config, scenario, to_run=False) for scenario in scenarios]
    cases_now = CaseIndex(resolved_scenarios)
    run = structs.replace(
        old,
        id=store.new_run_id(),
        toolvet=__version__,
        selection=selection,
        definitions={
            name: old.definitions[name] | {"checks": checks_version(each)}
            for name, each in _by_name(resolved_scenarios).items()
        },
        judged_from=old.id,
        trials=[],
    )
    with store.open_writer(store.runs_folder(config) / run.id, run) as writer:
        for trial in old.trials:
            result = _rejudge_trial(cases_now.find(trial), folder, trial)
            writer.add_trial(result.record, result.trace)
        return _finish_run(config, resolved_scenarios, run, writer)


def _prepare_selection(config: Config, selection: Selection) -> list[ResolvedScenario]:
    prepared = prepare_all(config, plan.select_scenarios(config, selection), replayed=selection.replay is not None)
    check_recording_options(selection, prepared)
    return prepared


def _rejudge_trial(resolved: ResolvedScenario | None, folder: Path, trial: TrialRecord) -> TrialResult:
    path = folder / trace_name(trial.id)
    if resolved is None:
        broken = "the table no longer has the case that it ran on. Run the scenario again."
    elif (verification := verify(path)).integrity is Integrity.WHOLE:
        return TrialResult(structs.replace(judge_trial(resolved, read(path)), case=trial.case), path.read_bytes())
    else:
        broken = f"its trace is {verification.integrity}: {verification.detail}"
    record = structs.replace(trial, trace=trace_name(trial.id), succeeded=False, broken=broken, verdicts=())
    return TrialResult(record, path.read_bytes())


async def _run_missing_trials(
    config: Config,
    resolved_scenarios: list[ResolvedScenario],
    stored: StoredRun,
    executor: TrialExecutor | None,
    progress: ProgressCallback,
) -> StoredRun:
    # The summaries are stored first, so that a run which is killed can still be reported.
    run = structs.replace(_summarize_run(config, resolved_scenarios, stored.run, []), trials=stored.run.trials)
    with store.open_writer(stored.folder, run) as writer:
        failed = {trial.id for trial in run.trials if not trial.succeeded}

        def on_result(result: TrialResult) -> None:
            writer.add_trial(result.record, result.trace)
            if not result.record.succeeded:
                failed.add(result.record.id)
            progress(run, len(writer.trials), len(failed))

        progress(run, len(writer.trials), len(failed))
        missing = (spec for spec in _planned_specs(resolved_scenarios, run) if spec.id not in writer.trials)
        await with_recordings(executor or local_executor(), run.selection)(missing, on_result)
        return _finish_run(config, resolved_scenarios, run, writer)


def _finish_run(
    config: Config, resolved_scenarios: list[ResolvedScenario], run: ScenarioRun, writer: store.RunWriter
) -> StoredRun:
    """Summarize the trials, and store the run with its summaries."""
    position = {spec.id: number for number, spec in enumerate(_planned_specs(resolved_scenarios, run))}
    trials = sorted(writer.trials.values(), key=lambda trial: position.get(trial.id, len(position)))
    run = _summarize_run(config, resolved_scenarios, run, trials)
    stored = StoredRun(writer.folder, structs.replace(run, trials=trials))
    return store_verdicts(stored, build_run_report(config, stored), run.fail_on)


def _summarize_run(
    config: Config, resolved_scenarios: list[ResolvedScenario], run: ScenarioRun, trials: list[TrialRecord]
) -> ScenarioRun:
    """Return the run with the summaries of these trials, and without the trials themselves."""
    by_name = {name: [each.scenario for each in cases] for name, cases in _by_name(resolved_scenarios).items()}
    scenarios = [cases[0] for cases in by_name.values()]
    summaries = [
        summarize(cases, run.definitions[name], [trial for trial in trials if trial.scenario == name])
        for name, cases in by_name.items()
    ]
    run = structs.replace(
        run,
        scenarios=summaries,
        requirements=link_requirements(config, scenarios, summaries),
        coverage=owasp_coverage(scenarios, summaries),
        trials=[],
    )
    # The trials come from masked traces, but the rest quotes the configuration.
    return convert(
        Masker(known_secrets(config)).without_secrets(to_builtins(run, str_keys=True)), ScenarioRun, str_keys=True
    )


def _by_name(resolved_scenarios: list[ResolvedScenario]) -> dict[str, list[ResolvedScenario]]:
    """Group the cases of each scenario, which follow one another."""
    return {name: list(cases) for name, cases in groupby(resolved_scenarios, lambda each: each.scenario.name)}


def _planned_specs(resolved_scenarios: list[ResolvedScenario], run: ScenarioRun) -> Iterator[plan.TrialSpec]:
    return (spec for resolved in resolved_scenarios for spec in plan.trial_specs(resolved, run.selection, run.seed))


def _describe_changes(old: dict[str, dict[str, str]], new: dict[str, dict[str, str]]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield f'the choice of scenarios ("{name}")'
        else:
            changed = [key for key in old[name] | new[name] if old[name].get(key) != new[name].get(key)]
            yield from (f'the {key} of "{name}"' for key in changed)
