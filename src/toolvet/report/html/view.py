"""Prepare a report for the `report` macro of report.html."""

from collections.abc import Iterable
from typing import NamedTuple

from toolvet.audit.dossier import AuditReport, AuditSummary, Observation
from toolvet.core.results import Evidence, Report, Result, Severity
from toolvet.report.html.run import RunView
from toolvet.report.html.timelines import LinkedEvidence, Timeline, audit_timelines
from toolvet.report.html.trials import TrialsView
from toolvet.report.outline import MARKS, Outline, ResultGroup, group_by, mark_of, most_severe
from toolvet.scenario.comparison import ComparisonReport
from toolvet.scenario.model import RunReport


class MatrixRow(NamedTuple):
    tool: str | None
    """The tool's name, or None for what the server did outside any call."""
    observation: Observation | None
    cells: dict[str, Result]
    """The most severe result of each check."""


class ResultMatrix(NamedTuple):
    """One server's audit or fuzz results as a table, with a row for each tool and a column for each check."""

    server: str | None
    checks: list[str]
    rows: list[MatrixRow]
    audit: AuditSummary | None

    @property
    def observations(self) -> list[Observation]:
        return [row.observation for row in self.rows if row.observation]


class ReportView:
    """The data that the HTML templates show of one report."""

    def __init__(self, report: Report, fail_on: Severity = Severity.ERROR) -> None:
        self.command = report.command
        self.outline = outline = Outline(report, fail_on)
        self.matrices = _build_matrices(report)
        linked = {each.trial for result in report.results for each in result.evidence if each.trial}
        self.run = RunView(report, fail_on, linked) if isinstance(report, RunReport) else None
        self.comparison = report.comparison if isinstance(report, ComparisonReport) else None
        self.compared_trials = [
            TrialsView(prefix, each.run, each.trials, linked)
            for prefix, each in zip(("old", "new"), self.comparison.runs if self.comparison else (), strict=False)
        ]
        groups = [entry.results for entry in outline.findings + outline.sensor_failures + outline.untested]
        groups += ([result] for results in outline.no_finding.values() for result in results)
        self._anchors = {id(result): f"r{number}" for number, group in enumerate(groups, 1) for result in group}
        self.audit_timelines = self._build_audit_timelines(report.audits if isinstance(report, AuditReport) else [])
        """Each finding of an audit that has a timeline, with that timeline."""

    def anchor(self, result: Result) -> str:
        """Return the id of the HTML element that holds this result's evidence."""
        return self._anchors[id(result)]

    def linked_evidence(self, result: Result, evidence: Iterable[Evidence]) -> list[LinkedEvidence]:
        """Link a result's evidence to its timeline. An item that names a trial gives the timeline of those after it."""
        timeline = next((line for finding, line in self.audit_timelines if finding is result), None)
        linked = []
        for each in evidence:
            if each.trial:
                timeline = self._trial_timeline(each.run, each.trial)
            anchor = timeline and (timeline.anchor if each.trial else timeline.anchor_of(each.event))
            linked.append(LinkedEvidence(each, anchor or None))
        return linked

    def _trial_timeline(self, run: str | None, trial: str) -> Timeline | None:
        views = [self.run.trials] if self.run else [each for each in self.compared_trials if each.run.id == run]
        return next((each.timeline(trial) for each in views if trial in each.records), None)

    def _build_audit_timelines(self, audits: list[AuditSummary]) -> list[tuple[Result, Timeline]]:
        findings = group_by(filter(_cites_event, self.outline.findings), lambda entry: entry.result.server)
        return [
            pair
            for audit in audits
            if audit.trace and audit.server in findings
            for pair in audit_timelines(
                audit.trace, {f"{self.anchor(entry.result)}-steps": entry.result for entry in findings[audit.server]}
            )
        ]


def _cites_event(entry: ResultGroup) -> bool:
    return any(evidence.event is not None for evidence in entry.result.evidence)


def _build_matrices(report: Report) -> list[ResultMatrix]:
    results = [result for result in report.results if result.check.startswith(("audit.", "fuzz."))]
    observations, summaries = (report.observed, report.audits) if isinstance(report, AuditReport) else ([], [])
    observed = group_by(observations, lambda observation: observation.server)
    audits: dict[str | None, AuditSummary] = {audit.server: audit for audit in summaries}
    matrices = (
        _build_matrix(server, subset, observed.get(server or "", []), audits.get(server))
        for server, subset in group_by(results, lambda result: result.server).items()
    )
    return sorted((matrix for matrix in matrices if matrix.checks), key=lambda matrix: _severity_rank(matrix.rows[0]))


def _build_matrix(
    server: str | None, results: list[Result], observed: list[Observation], audit: AuditSummary | None
) -> ResultMatrix:
    checks = list(dict.fromkeys(result.check for result in results if result.tool is not None))
    observations: dict[str | None, Observation] = {observation.tool: observation for observation in observed}
    by_tool = group_by((result for result in results if result.check in checks), lambda result: result.tool)
    tools = sorted(dict.fromkeys([*observations, *by_tool]), key=lambda tool: tool is None)
    rows = [MatrixRow(tool, observations.get(tool), _most_severe_by_check(by_tool.get(tool, []))) for tool in tools]
    return ResultMatrix(server, checks, sorted(rows, key=_severity_rank), audit)


def _severity_rank(row: MatrixRow) -> int:
    """Return a sort key that puts the rows with the most severe results first."""
    return min((MARKS.index(mark_of(result)) for result in row.cells.values()), default=len(MARKS))


def _most_severe_by_check(results: list[Result]) -> dict[str, Result]:
    return {check: most_severe(subset) for check, subset in group_by(results, lambda result: result.check).items()}
