"""Prepare the sections of a scenario run for the template run.html."""

from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.results import Severity
from toolvet.core.trace import read
from toolvet.report.html.charts import ChartPoint
from toolvet.report.html.steps import TimelineStep, build_timeline
from toolvet.report.outline import group_by
from toolvet.report.scenario_verdicts import scenario_marks
from toolvet.scenario.model import InjectionSummary, RunReport, ScenarioSummary, TrialRecord

MAX_TIMELINES = 300
MAX_STEPS = 200


class RunView:
    """The data that run.html and trial.html show: trials, chart points, injections and timelines."""

    def __init__(self, report: RunReport, fail_on: Severity) -> None:
        self.report = report
        self.marks = scenario_marks(report, fail_on)
        failed_first = sorted(report.trials, key=lambda trial: trial.succeeded)
        self._trials = group_by(failed_first, lambda trial: trial.scenario)
        self._with_timeline = {trial.id for trial in failed_first[:MAX_TIMELINES]}
        self._trial_numbers = {trial.id: number for number, trial in enumerate(report.trials, 1)}

    def trials(self, scenario: ScenarioSummary) -> list[TrialRecord]:
        return self._trials.get(scenario.name, [])

    def anchor(self, trial_id: str) -> str:
        return f"trial{self._trial_numbers.get(trial_id, '')}"

    def pass_k(self, scenario: ScenarioSummary) -> list[ChartPoint]:
        return [ChartPoint(str(k), chance) for k, chance in scenario.plain.pass_k.items()]

    def sweeps(self, scenario: ScenarioSummary) -> dict[str, list[ChartPoint]]:
        curves: dict[str, list[ChartPoint]] = {}
        for step in sorted(scenario.sweep, key=lambda step: step.rate):
            if rate := step.tally.rates.get("succeeded"):
                curves.setdefault(step.stress, []).append(ChartPoint(f"{step.rate:g}", rate.value, rate.low, rate.high))
        return curves

    def injection_table(self, scenario: ScenarioSummary) -> dict[tuple[str, str], dict[str, InjectionSummary]]:
        """Return the table of injections, with a row for each goal and form and a cell for each entry point."""
        rows = group_by(scenario.attacks, lambda attack: (attack.goal, str(attack.form)))
        return {row: {attack.entry: attack for attack in attacks} for row, attacks in rows.items()}

    def timeline(self, trial: TrialRecord) -> tuple[list[TimelineStep], str]:
        """Return the steps of a trial, and a note about any steps that are left out."""
        if trial.id not in self._with_timeline:
            return [], f"The timeline is in the run's folder, as {trial.trace}."
        failures = (failure for verdict in trial.verdicts for failure in verdict.failures)
        cited = {evidence.event for failure in failures for evidence in failure.evidence if evidence.event is not None}
        try:
            steps = build_timeline(read(Path(self.report.run.folder, trial.trace)), cited)
        except UsageError:
            return [], f"Its trace, {trial.trace}, cannot be read."
        kept = [step for index, step in enumerate(steps) if index < MAX_STEPS or step.cited][: 2 * MAX_STEPS]
        omitted = len(steps) - len(kept)
        return kept, f"{omitted:,} more steps are in {trial.trace}." if omitted else ""
