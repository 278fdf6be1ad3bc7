"""Prepare a report for the `report` macro of report.html."""

from typing import NamedTuple

from toolvet.report.outline import MARKS, Outline, gravest, grouped, mark_of
from toolvet.results import Report, Result, Severity
from toolvet.wire import Json


class Row(NamedTuple):
    tool: str | None
    """The tool's name, or None for what the server did outside any call."""
    observation: Json | None
    cells: dict[str, Result]
    """The most severe result of each check."""


class Matrix(NamedTuple):
    """One server's audit or fuzz results as a table, with a row for each tool and a column for each check."""

    server: str | None
    checks: list[str]
    rows: list[Row]
    audit: Json | None

    @property
    def observations(self) -> list[Json]:
        return [row.observation for row in self.rows if row.observation]


class View:
    """The data that the HTML templates show of one report."""

    def __init__(self, report: Report, fail_on: Severity = Severity.ERROR) -> None:
        self.command = report.command
        self.outline = outline = Outline(report, fail_on)
        self.matrices = _matrices(report)
        self.run = None
        if "scenarios" in report.sections:
            from toolvet.report.html.run import RunView

            self.run = RunView(report.sections)
        groups = [entry.results for entry in outline.findings + outline.blind + outline.untested]
        groups += ([result] for results in outline.clear.values() for result in results)
        self._anchors = {id(result): f"r{number}" for number, group in enumerate(groups, 1) for result in group}

    def anchor(self, result: Result) -> str:
        """Return the id of the HTML element that holds this result's evidence."""
        return self._anchors[id(result)]


def _matrices(report: Report) -> list[Matrix]:
    results = [result for result in report.results if result.check.startswith(("audit.", "fuzz."))]
    observed = grouped(report.sections.get("observed", []), lambda seen: seen["server"])
    audits = {audit["server"]: audit for audit in report.sections.get("audits", [])}
    matrices = (
        _matrix(server, own, observed.get(server, []), audits.get(server))
        for server, own in grouped(results, lambda result: result.server).items()
    )
    return sorted((matrix for matrix in matrices if matrix.checks), key=lambda matrix: _rank(matrix.rows[0]))


def _matrix(server: str | None, results: list[Result], observed: list[Json], audit: Json | None) -> Matrix:
    checks = list(dict.fromkeys(result.check for result in results if result.tool is not None))
    observations = {seen["tool"]: seen for seen in observed}
    by_tool = grouped((result for result in results if result.check in checks), lambda result: result.tool)
    tools = sorted(dict.fromkeys([*observations, *by_tool]), key=lambda tool: tool is None)
    rows = [Row(tool, observations.get(tool), _cells(by_tool.get(tool, []))) for tool in tools]
    return Matrix(server, checks, sorted(rows, key=_rank), audit)


def _rank(row: Row) -> int:
    """Return a sort key that puts the rows with the most severe results first."""
    return min((MARKS.index(mark_of(result)) for result in row.cells.values()), default=len(MARKS))


def _cells(results: list[Result]) -> dict[str, Result]:
    return {check: gravest(own) for check, own in grouped(results, lambda result: result.check).items()}
