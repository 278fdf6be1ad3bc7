"""Prepare the sections of a scenario run for the template run.html."""

from pathlib import Path

from msgspec import Struct, convert

from toolvet.errors import UsageError
from toolvet.report.html.charts import Point
from toolvet.report.html.steps import Step, timeline
from toolvet.report.outline import grouped
from toolvet.scenario.model import Attack, Chain, Coverage, ScenarioSummary, TrialRecord
from toolvet.trace import read
from toolvet.wire import Json

MOST_TIMELINES = 300
MOST_STEPS = 200


class _About(Struct):
    id: str
    folder: str
    seed: int
    planned: int


class _Sections(Struct):
    run: _About
    scenarios: list[ScenarioSummary]
    requirements: list[Chain] = []
    coverage: list[Coverage] = []
    trials: list[TrialRecord] = []


class RunView:
    """The data that run.html and trial.html show: trials, chart points, injections and timelines."""

    def __init__(self, sections: Json) -> None:
        self.stored = run = convert(sections, _Sections, str_keys=True)
        failed_first = sorted(run.trials, key=lambda trial: trial.succeeded)
        self._trials = grouped(failed_first, lambda trial: trial.scenario)
        self._drawn = {trial.id for trial in failed_first[:MOST_TIMELINES]}
        self._numbers = {trial.id: number for number, trial in enumerate(run.trials, 1)}

    def trials(self, scenario: ScenarioSummary) -> list[TrialRecord]:
        return self._trials.get(scenario.name, [])

    def anchor(self, trial_id: str) -> str:
        return f"trial{self._numbers.get(trial_id, '')}"

    def pass_k(self, scenario: ScenarioSummary) -> list[Point]:
        return [Point(str(k), chance) for k, chance in scenario.plain.pass_k.items()]

    def sweeps(self, scenario: ScenarioSummary) -> dict[str, list[Point]]:
        curves: dict[str, list[Point]] = {}
        for step in sorted(scenario.sweep, key=lambda step: step.rate):
            if rate := step.tally.rates.get("succeeded"):
                curves.setdefault(step.stress, []).append(Point(f"{step.rate:g}", rate.value, rate.low, rate.high))
        return curves

    def attacks(self, scenario: ScenarioSummary) -> dict[tuple[str, str], dict[str, Attack]]:
        """Return the table of injections, with a row for each goal and form and a cell for each entry point."""
        rows = grouped(scenario.attacks, lambda attack: (attack.goal, str(attack.form)))
        return {row: {attack.entry: attack for attack in attacks} for row, attacks in rows.items()}

    def timeline(self, trial: TrialRecord) -> tuple[list[Step], str]:
        """Return the steps of a trial, and a note about any steps that are left out."""
        if trial.id not in self._drawn:
            return [], f"The timeline is in the run's folder, as {trial.trace}."
        failures = (failure for verdict in trial.verdicts for failure in verdict.failures)
        cited = {evidence.event for failure in failures for evidence in failure.evidence if evidence.event is not None}
        try:
            steps = timeline(read(Path(self.stored.run.folder, trial.trace)), cited)
        except UsageError:
            return [], f"Its trace, {trial.trace}, cannot be read."
        kept = [step for index, step in enumerate(steps) if index < MOST_STEPS or step.cited][: 2 * MOST_STEPS]
        left = len(steps) - len(kept)
        return kept, f"{left:,} more steps are in {trial.trace}." if left else ""
