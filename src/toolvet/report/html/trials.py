"""The trials of one run that a report shows, each with its place in the file and its timeline."""

from collections.abc import Collection, Sequence

from toolvet.report.html.timelines import Timeline, trial_timeline
from toolvet.scenario.model import RunHeader, TrialRecord

MAX_TIMELINES = 300


class TrialsView:
    """The data that trial.html shows. Trials that are `linked` from a finding always get their timeline."""

    def __init__(self, prefix: str, run: RunHeader, trials: Sequence[TrialRecord], linked: Collection[str]) -> None:
        self.run = run
        self.linked = linked
        self.records = {trial.id: trial for trial in sorted(trials, key=lambda trial: trial.succeeded)}
        self._anchors = {trial.id: f"{prefix}{number}" for number, trial in enumerate(trials, 1)}
        self._with_timeline = {*linked, *list(self.records)[:MAX_TIMELINES]}
        self._timelines: dict[str, Timeline] = {}

    def anchor(self, trial_id: str) -> str:
        return self._anchors[trial_id]

    def timeline(self, trial_id: str) -> Timeline:
        trial, anchor = self.records[trial_id], self.anchor(trial_id)
        if trial_id not in self._with_timeline:
            return Timeline(anchor, [], note=f"A report holds only the first {MAX_TIMELINES} timelines.")
        if trial_id not in self._timelines:
            self._timelines[trial_id] = trial_timeline(anchor, self.run.folder, trial)
        return self._timelines[trial_id]
