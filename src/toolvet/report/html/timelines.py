"""The timelines that a report holds, of trials and of an audit's findings, and the links that lead into them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.history import AuditHistory, Window
from toolvet.core.errors import UsageError
from toolvet.core.results import Evidence, Result
from toolvet.core.text import count
from toolvet.core.trace import read
from toolvet.core.trace import sensor_events as sensed
from toolvet.report.html.steps import TimelineStep, build_timeline
from toolvet.scenario.model import TrialRecord

MAX_STEPS = 200
_MAX_EARLIER_CALLS = 10
_MAX_EFFECTS = 20
_EFFECTS = (sensed.FileChanged, sensed.ProgramStarted, sensed.HttpRequested, sensed.OperationRequested)


class LinkedEvidence(NamedTuple):
    """An item of evidence, and the id of the place in the same file that shows it in its context."""

    evidence: Evidence
    anchor: str | None = None


class Timeline(NamedTuple):
    """The steps that one place in a report shows."""

    anchor: str
    steps: list[TimelineStep]
    cited: Collection[int] = ()
    """The events that are evidence for a finding."""
    note: str = ""
    """What is left out, and where to find it."""

    def anchor_of(self, event: int | None) -> str | None:
        """Return the id of the step that shows an event. Its own step is preferred to that of the call around it."""
        seqs = [step.seq for step in self.steps if step.seq == event]
        seqs = seqs or [step.seq for step in self.steps if event in step.events]
        return f"{self.anchor}-{seqs[0]}" if seqs else None

    def link(self, evidence: Iterable[Evidence]) -> list[LinkedEvidence]:
        return [LinkedEvidence(each, self.anchor_of(each.event)) for each in evidence]


def trial_timeline(anchor: str, folder: str, trial: TrialRecord) -> Timeline:
    failures = (failure for verdict in trial.verdicts for failure in verdict.failures)
    cited = {evidence.event for failure in failures for evidence in failure.evidence if evidence.event is not None}
    try:
        steps = build_timeline(read(Path(folder, trial.trace)), cited)
    except UsageError:
        return Timeline(anchor, [], note="Its trace cannot be read.")
    kept = [step for index, step in enumerate(steps) if index < MAX_STEPS or step.covers(cited)][: 2 * MAX_STEPS]
    omitted = len(steps) - len(kept)
    return Timeline(anchor, kept, cited, f"The trace has {count(omitted, 'more step')}." if omitted else "")


def audit_timelines(trace: str, findings: dict[str, Result]) -> Iterator[tuple[Result, Timeline]]:
    """Give each finding, by the anchor to use, the calls that led to it and what the last one was seen to do."""
    history = AuditHistory()
    with suppress(UsageError):  # The findings hold their own evidence, so they stand without a timeline.
        for event in read(Path(trace)):
            history.add(event)
    windows = {window.closed.seq: window for run in history.runs for window in run.windows}
    for anchor, finding in findings.items():
        cited = [evidence.event for evidence in finding.evidence if evidence.event is not None]
        if window := windows.get(cited[0]):
            earlier = [call for call in window.run.calls if call.index < window.index]
            omitted = len(earlier) - _MAX_EARLIER_CALLS
            note = f"{count(omitted, 'earlier call')} of this run of the server are in the trace." * (omitted > 0)
            start = window.run.started
            steps = [TimelineStep(start.seq, start.time, "start", "The server was started in fresh state.")]
            steps += [*map(_window_step, [*earlier[-_MAX_EARLIER_CALLS:], window]), *_effect_steps(window, cited)]
            yield finding, Timeline(anchor, steps, cited, note)


def _window_step(window: Window) -> TimelineStep:
    closed = window.closed
    if not window.is_call:
        return TimelineStep(closed.seq, closed.time, "no call", formatting.PHASE_PHRASES[closed.phase])
    reply = ("Error: " * window.reply.failed + (window.reply.text or "(no text)")) if window.reply else "No reply."
    return TimelineStep(closed.seq, closed.time, "call", closed.tool or "", closed.arguments, reply)


def _effect_steps(window: Window, cited: Collection[int]) -> Iterator[TimelineStep]:
    effects = {event.seq for event in window.events if isinstance(event, _EFFECTS)}
    shown = {*cited, *sorted(effects)[:_MAX_EFFECTS]}
    for event in window.events:
        if event.seq in shown:
            yield TimelineStep(event.seq, window.closed.time, "seen", formatting.event_evidence(event).summary)
