"""Prepare a report for the `report` macro of report.html."""

from typing import NamedTuple

from toolvet.audit.dossier import AuditReport, AuditSummary, Observation
from toolvet.core.results import Report, Result, Severity
from toolvet.report.html.run import RunView
from toolvet.report.outline import MARKS, Outline, group_by, mark_of, most_severe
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
        self.run = RunView(report, fail_on) if isinstance(report, RunReport) else None
        groups = [entry.results for entry in outline.findings + outline.sensor_failures + outline.untested]
        groups += ([result] for results in outline.no_finding.values() for result in results)
        self._anchors = {id(result): f"r{number}" for number, group in enumerate(groups, 1) for result in group}

    def anchor(self, result: Result) -> str:
        """Return the id of the HTML element that holds this result's evidence."""
        return self._anchors[id(result)]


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
