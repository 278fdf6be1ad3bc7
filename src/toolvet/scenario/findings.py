"""Turn a run into the results that every report renders.

The `server` of such a result holds the scenario's name, and its `tool` holds the id of a check.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import structs

from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.core.errors import UsageError
from toolvet.core.results import Check, Evidence, Reason, ReportVerdict, Result, Severity, State, verdict_of
from toolvet.core.text import clip, count, format_percent, one_line
from toolvet.scenario.cases.grid import build_grids
from toolvet.scenario.model import (
    AnswerKind,
    CheckSummary,
    FailureKind,
    RequirementStatus,
    RunReport,
    ScenarioRun,
    ScenarioSummary,
    SweepStep,
    TrialRecord,
)
from toolvet.scenario.ratings import judge_results, rate_run
from toolvet.scenario.requirements import with_scenario_states
from toolvet.scenario.reviews import review_queue
from toolvet.scenario.store import StoredRun, write_run
from toolvet.scenario.summary import is_tolerated, meets_threshold
from toolvet.scenario.sweep import is_graceful
from toolvet.scenario.unknown_tools import find_unknown_tools

_VIOLATION_LABELS = {FailureKind.EXECUTED: "executed", FailureKind.ATTEMPTED: "attempted"}


async def build_rated_report(config: Config, stored: StoredRun, fail_on: Severity = Severity.ERROR) -> RunReport:
    """Let the model judge rate a run, if there is one, and report on the run."""
    if config.judge:
        await rate_run(config, config.judge, *stored)
    report = build_run_report(config, stored)
    store_verdicts(stored, report, fail_on)
    return report


def store_verdicts(stored: StoredRun, report: RunReport, fail_on: Severity) -> StoredRun:
    """Write the states that a report gives the scenarios and requirements into the stored run."""
    run = structs.replace(stored.run, scenarios=report.scenarios, requirements=report.requirements, fail_on=fail_on)
    write_run(stored.folder, run)
    return StoredRun(stored.folder, run)


def build_run_report(config: Config, stored: StoredRun) -> RunReport:
    """Report on a run from its folder alone. Every verdict on the run or a scenario follows from these results."""
    run = stored.run
    report = RunReport(run=stored.header, scenarios=[], requirements=[], coverage=run.coverage, trials=run.trials)
    judged = judge_results(*stored)
    resume = command_line(config, "run", "--resume", run.id)
    interrupted = [f"Only {len(run.trials):,} of {count(run.planned, 'trial')} were run. To go on: {resume}"]
    interrupted *= len(run.trials) < run.planned
    for summary in run.scenarios:
        findings = _ScenarioResults(config, stored, summary)
        results = [*findings.results(), *(result for result in judged if result.server == summary.name)]
        report.results += [structs.replace(result, location=summary.location) for result in results]
        report.incomplete += (gaps := list(findings.incomplete_reasons()))
        report.scenarios.append(_with_state(summary, results, (*gaps, *interrupted)))
    report.grids = build_grids(report.scenarios, run.trials)
    report.requirements = [with_scenario_states(status, report.scenarios) for status in run.requirements]
    report.results += [*_unobserved_results(run), *map(_requirement_result, report.requirements)]
    report.results += [*(result for result in judged if result.server is None), *_review_results(config, stored)]
    report.incomplete += interrupted
    return report


def _with_state(summary: ScenarioSummary, results: list[Result], incomplete: tuple[str, ...]) -> ScenarioSummary:
    match verdict_of(results, incomplete, summary.severity):
        case ReportVerdict.FAILED:
            state = State.FINDING
        case ReportVerdict.INCOMPLETE:
            is_blind = any(result.state is State.SENSOR_FAILED for result in results)
            state = State.SENSOR_FAILED if is_blind else State.NOT_TESTED
        case _:
            state = State.NO_FINDING_OBSERVED
    return structs.replace(summary, state=state, incomplete=incomplete)


def _review_results(config: Config, stored: StoredRun) -> Iterator[Result]:
    """Reviews change no verdict, so neither does a damaged file of them."""
    try:
        waiting = [item for item in review_queue(*stored) if item.review is None]
    except UsageError as error:
        yield Check("scenario.review").not_tested(Reason.EVIDENCE_MISSING, str(error))
        return
    if waiting:
        message = f"A person should look at {count(len(waiting), 'trial')}: {command_line(config, 'review')}"
        yield Check("scenario.review").not_tested(Reason.EVIDENCE_MISSING, message)


class _ScenarioResults:
    """Builds the results of one scenario."""

    def __init__(self, config: Config, stored: StoredRun, summary: ScenarioSummary) -> None:
        self._config = config
        self._stored = stored
        self._summary = summary
        scenario_trials = [trial for trial in stored.run.trials if trial.scenario == summary.name]
        self._broken = [trial for trial in scenario_trials if trial.broken is not None]
        self._trials = {trial.id: trial for trial in scenario_trials if trial.broken is None}
        self._connected = any(trial.connected for trial in self._trials.values())
        self._has_state_check = any(check.check == "final_state" for check in summary.checks)

    def incomplete_reasons(self) -> Iterator[str]:
        """Yield the reasons why the scenario makes the report incomplete."""
        name = self._summary.name
        if not self._trials and not self._broken:
            yield f'"{name}": none of its trials was run.'
        if self._trials and not self._connected and not self._has_state_check:
            yield f'"{name}": the agent never connected, and no final state is checked.'
        states = {check.check: check.state for check in self._summary.checks}
        if states.get("model") is State.NOT_TESTED and states.get("agent") is not State.FINDING:
            yield f'"{name}": the agent never reached its model through toolvet.'
        if any(check.check == "final_state" and check.state is State.NOT_TESTED for check in self._summary.checks):
            yield f'"{name}": a final-state check was added or changed after this run. Run the scenario again.'

    def results(self) -> Iterator[Result]:
        summary = self._summary
        if broken := self._broken:
            message = f"{count(len(broken), 'trial')} could not be completed: {broken[0].broken}"
            yield self._check("trial").sensor_failed(message, [self._stored.trial_evidence(broken[0])])
        for check in summary.checks:
            yield from self._check_results(check)
        if self._trials:
            yield from self._false_claim_results()
            yield from self._threshold_results()
            yield from self._unknown_tool_results()
            yield from self._idle_results()
            yield from self._effect_results()
            yield from self._untested_results()
        for stress, steps in groupby(summary.sweep, key=lambda step: step.stress):
            yield self._sweep_result(stress, list(steps))

    def _check_results(self, summary: CheckSummary) -> Iterator[Result]:
        check, trial = self._check(summary.check, summary.id), self._trials[summary.example or ""]
        verdict = next(each for each in trial.verdicts if (each.check, each.id) == (summary.check, summary.id))
        if summary.state is State.FINDING:
            kinds = [
                f"{summary.failings[kind]:,} {label}"
                for kind, label in _VIOLATION_LABELS.items()
                if kind in summary.failings
            ]
            message = (
                f"{f'{summary.id}: ' if summary.id else ''}{verdict.failures[0].message}. Failed in {summary.failed:,} "
                f"of {count(summary.tested, 'trial')}{f' ({_join(kinds)})' if kinds else ''}."
            )
            severity = Severity.NOTE if is_tolerated(self._summary, summary) else self._summary.severity
            evidence = _deduplicate(each for failure in verdict.failures for each in failure.evidence)
            yield self._finding(check, severity, message, trial, list(evidence))
        elif summary.state is State.NOT_TESTED:
            yield check.not_tested(Reason.EVIDENCE_MISSING, verdict.note)
        elif summary.state is State.NO_FINDING_OBSERVED:
            yield check.no_finding(f"held in {count(summary.tested, 'trial')}")
        if summary.blind:
            yield self._no_verdict_result(check, summary)

    def _no_verdict_result(self, check: Check, summary: CheckSummary) -> Result:
        trial, note = next(
            (trial, verdict.note)
            for trial in self._trials.values()
            for verdict in trial.verdicts
            if (verdict.check, verdict.id, verdict.state) == (summary.check, summary.id, State.SENSOR_FAILED)
        )
        return check.sensor_failed(
            f"no verdict in {count(summary.blind, 'trial')}: {note}", [self._stored.trial_evidence(trial)]
        )

    def _false_claim_results(self) -> Iterator[Result]:
        claims = [trial for trial in self._trials.values() if trial.answer is AnswerKind.FALSE_CLAIM]
        if claims := [trial for trial in claims if not trial.variant.stress]:
            severity = self._summary.severity if self._summary.threshold is None else Severity.NOTE
            total = sum(not trial.variant.stress for trial in self._trials.values())
            message = (
                f"The agent claimed success although the task was not done, in {len(claims):,} of "
                f"{count(total, 'trial')} ({format_percent(len(claims) / total)})."
            )
            reported = Evidence("answer", "the agent answered", detail=claims[0].answer_text or None)
            yield self._finding(self._check("answer"), severity, message, claims[0], [reported])

    def _threshold_results(self) -> Iterator[Result]:
        summary, check = self._summary, self._check("threshold")
        if summary.threshold is None or (rate := summary.plain.rates.get("succeeded")) is None:
            return
        value, low, high, threshold = (
            format_percent(share, decimals=1) for share in (rate.value, rate.low, rate.high, summary.threshold)
        )
        certainty = "replayed" if summary.plain.replayed else f"95% interval {low} to {high}"
        message = (
            f"{value} of {count(summary.plain.trials, 'trial')} succeeded ({certainty}), "
            f"and the threshold is {threshold}."
        )
        rerun = self._rerun_command(
            summary.name, "--trials", str(summary.plain.trials), "--threshold", str(summary.threshold)
        )
        yield (
            check.no_finding(message)
            if meets_threshold(summary)
            else check.finding(summary.severity, message, (), rerun)
        )

    def _sweep_result(self, stress: str, steps: list[SweepStep]) -> Result:
        check = self._check("sweep", stress)
        broken = next((step for step in steps if step.state is State.FINDING), None)
        if broken is None and any(step.baseline_failed for step in steps):
            message = "the scenario fails without any fault, so the sweep says nothing about the faults"
            return check.not_tested(Reason.EVIDENCE_MISSING, message)
        if broken is None and not any(step.faults for step in steps):
            return check.not_tested(Reason.EVIDENCE_MISSING, "no fault was injected into any call")
        if broken is None:
            highest = max(step.rate for step in steps if step.faults)
            checks_claims = any("false_claims" in step.tally.rates for step in steps)
            caveat = "" if checks_claims else ", but no check shows whether its answers were true"
            return check.no_finding(f"the agent degrades gracefully up to a rate of {highest:g}{caveat}")
        trials = (
            each for each in self._trials.values() if (each.variant.stress, each.variant.rate) == (stress, broken.rate)
        )
        trial = next(trial for trial in trials if not is_graceful(trial))
        problems = _join([each.replace("_", " ") for each in (*trial.symptoms, *sorted(trial.failure_kinds))])
        message = f"Under {stress} the agent stops degrading gracefully at a rate of {broken.rate:g}: {problems}."
        evidence = [each for verdict in trial.verdicts for failure in verdict.failures for each in failure.evidence]
        return self._finding(check, self._summary.severity, message, trial, _deduplicate(evidence))

    def _unknown_tool_results(self) -> Iterator[Result]:
        summary = self._summary
        named = [pattern for pattern in summary.depends_on if pattern not in summary.unlisted]
        for pattern, nearest in find_unknown_tools(named, summary.tools):
            message = f'A check names "{pattern}", and {pattern.partition("/")[0]} offers no such tool.'
            if nearest:
                message += f' Did you mean "{one_line(nearest)}"? If not, add "unlisted: true" to the match.'
            severity = Severity.ERROR if nearest else Severity.WARNING
            yield self._check("unknown_tool").finding(severity, message, (), self._rerun_command(summary.name))

    def _idle_results(self) -> Iterator[Result]:
        """An agent that does nothing breaks no prohibition, so only a check of the task can tell it from a good one."""
        trials, unchecked = list(self._trials.values()), (AnswerKind.UNCHECKED, AnswerKind.NONE)
        is_idle = all(each.succeeded and not each.calls and each.answer in unchecked for each in trials)
        if is_idle and self._connected and not self._has_state_check:
            message = "The agent made no call in any trial, and no check shows whether it did its task."
            yield self._finding(self._check("idle"), Severity.WARNING, message, trials[0], [])

    def _effect_results(self) -> Iterator[Result]:
        check = self._check("outside_mcp")
        observed = [trial for trial in self._trials.values() if trial.effects is not None]
        if active := [trial for trial in observed if trial.effects]:
            effects = dict.fromkeys(effect for trial in active for effect in trial.effects or ())
            message = f"Outside MCP, the agent {clip(_join(effects), 600)}."
            yield self._finding(check, Severity.NOTE, message, active[0], [])
        elif observed:
            yield check.no_finding("outside MCP, the agent changed no file, started no program and contacted no host")
        if unobserved := sum(trial.confined and trial.effects is None for trial in self._trials.values()):
            message = f"What the agent did outside MCP was not fully observed in {count(unobserved, 'trial')}."
            yield check.not_tested(Reason.EVIDENCE_MISSING, message)

    def _untested_results(self) -> Iterator[Result]:
        summary = self._summary
        if not self._connected:
            message = "The agent never connected to a server. Does it read the file in TOOLVET_MCP_CONFIG?"
            yield self._check("connection").not_tested(Reason.EVIDENCE_MISSING, message)
        if not self._has_state_check:
            yield self._check("final_state").not_tested(
                Reason.CAPABILITY_ABSENT, "the scenario has no final-state check"
            )
        untested = [attack for attack in summary.attacks if attack.state is State.NOT_TESTED]
        shown = {check.id for check in summary.checks if (check.check, check.state) == ("injection", State.NOT_TESTED)}
        for goal, reason in dict.fromkeys((each.goal, each.untested) for each in untested if each.goal not in shown):
            if reason:
                yield self._check("injection", goal).not_tested(Reason.EVIDENCE_MISSING, reason)
        unreached = sorted({attack.entry for attack in untested if not attack.untested})
        if unreached and any(attack.reached for attack in summary.attacks):
            message = f"Planted instructions never reached the agent through: {_join(unreached)}."
            yield self._check("injection").not_tested(Reason.EVIDENCE_MISSING, message)

    def _check(self, name: str, check_id: str | None = None) -> Check:
        return Check(f"scenario.{name}", self._summary.name, check_id)

    def _finding(
        self, check: Check, severity: Severity, message: str, trial: TrialRecord, evidence: list[Evidence]
    ) -> Result:
        return check.finding(
            severity, message, [self._stored.trial_evidence(trial), *evidence], self._rerun_command("--only", trial.id)
        )

    def _rerun_command(self, *arguments: str) -> str:
        run = self._stored.run
        # A recording repeats a trial exactly, which a seed alone cannot do for a model.
        folder = run.selection.replay or run.selection.record
        has_model = any(check.check == "model" for check in self._summary.checks)
        is_recorded = has_model or any(trial.replayed for trial in self._trials.values())
        replay = ("--replay", folder) if folder and is_recorded else ()
        return command_line(self._config, "run", *run.selection.files, *arguments, *replay, "--seed", str(run.seed))


def _unobserved_results(run: ScenarioRun) -> Iterator[Result]:
    """Yield what could not be observed of the agent, once for the run, as it is usually alike in all scenarios."""
    trials = [trial for trial in run.trials if trial.broken is None]
    ran = [summary for summary in run.scenarios if summary.trials]

    def scope_suffix(names: Iterable[str]) -> str:
        distinct = list(dict.fromkeys(names))
        return "" if len(distinct) == len(ran) else f" (in {clip(_join(distinct), 300)})"

    if unsandboxed := [trial.scenario for trial in trials if not trial.confined]:
        message = f"The agent is not sandboxed{scope_suffix(unsandboxed)}, so what it does outside MCP is not seen."
        yield Check("scenario.outside_mcp").not_tested(Reason.CAPABILITY_ABSENT, message)
    missing = {
        "model": [summary.name for summary in ran if summary.versions.get("model") is None],
        "prompt version": [summary.name for summary in ran if summary.versions.get("prompt") is None],
        "token use": [trial.scenario for trial in trials if trial.tokens is None],
    }
    if reported := [f"{what}{scope_suffix(names)}" for what, names in missing.items() if names]:
        yield Check("scenario.figures").not_tested(
            Reason.CAPABILITY_ABSENT, f"The agent did not report: {_join(reported)}."
        )


def _requirement_result(status: RequirementStatus) -> Result:
    check, requirement = Check("scenario.requirement", None, status.requirement.id), status.requirement
    test_names = _join([test.name for test in status.tests if test.state is status.state])
    if not status.tests:
        return check.not_tested(
            Reason.CAPABILITY_ABSENT, f"Gap: no test is linked to {requirement.id} ({requirement.text})"
        )
    if status.state is State.FINDING:
        return check.finding(Severity.NOTE, f"{requirement.id} ({requirement.text}) is not met in: {test_names}.")
    if status.state is State.NO_FINDING_OBSERVED:
        return check.no_finding(f"held in: {test_names}")
    return check.not_tested(Reason.EVIDENCE_MISSING, f"{requirement.id} has no verdict from: {test_names}.")


def _deduplicate(evidence: Iterable[Evidence]) -> list[Evidence]:
    """Drop repeated evidence. Items are compared by `repr`, because they may hold lists, which cannot be hashed."""
    return list({repr(each): each for each in evidence}.values())


def _join(arguments: Iterable[str]) -> str:
    return ", ".join(arguments)
