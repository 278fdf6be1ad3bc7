"""Prepare the sections of a scenario run for the template run.html."""

from collections.abc import Collection

from toolvet.core.results import Result, Severity
from toolvet.report.grid_text import lay_out
from toolvet.report.html.charts import ChartPoint
from toolvet.report.html.trials import TrialsView
from toolvet.report.outline import group_by, most_severe
from toolvet.report.scenario_verdicts import scenario_marks
from toolvet.scenario.model import CheckSummary, InjectionSummary, RunReport, ScenarioSummary, TrialRecord

MAX_CASES = 1_000


class RunView:
    """The data that run.html shows: verdicts, trials, chart points and injections."""

    def __init__(self, report: RunReport, fail_on: Severity, linked: Collection[str]) -> None:
        self.report = report
        self.marks = scenario_marks(report, fail_on)
        self.grids = {grid.scenario: lay_out(grid, self.marks, MAX_CASES) for grid in report.grids}
        self.trials = TrialsView("trial", report.run, report.trials, linked)
        self._records = group_by(self.trials.records.values(), lambda trial: trial.scenario)
        self._results = group_by(report.results, lambda result: result.server)

    def records(self, scenario: ScenarioSummary) -> list[TrialRecord]:
        return self._records.get(scenario.name, [])

    def result(self, scenario: ScenarioSummary, check: CheckSummary) -> Result | None:
        """Return the result of a check, which knows whether its failures count against the scenario."""
        results = [each for each in self._results.get(scenario.name, []) if _is_result_of(check, each)]
        return most_severe(results) if results else None

    def other_results(self, scenario: ScenarioSummary) -> list[Result]:
        """Return the results that are about all of a scenario's trials, such as the threshold's and the judge's."""
        results = self._results.get(scenario.name, [])
        return [each for each in results if not any(_is_result_of(check, each) for check in scenario.checks)]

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


def _is_result_of(check: CheckSummary, result: Result) -> bool:
    return (result.check, result.tool) == (f"scenario.{check.check}", check.id)
