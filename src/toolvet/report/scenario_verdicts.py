"""The verdict on each scenario of a run, as the terminal, the reports and the page show it."""

from toolvet.core.results import ReportVerdict, Result, Severity, verdict_of
from toolvet.report.outline import ERROR, NO_FINDING, NOT_TESTED, Mark, group_by, mark_of, most_severe
from toolvet.scenario.model import RunReport

_MARKS = {ReportVerdict.FAILED: ERROR, ReportVerdict.INCOMPLETE: NOT_TESTED, ReportVerdict.NO_FINDING: NO_FINDING}


def mark_for_verdict(verdict: ReportVerdict, results: list[Result]) -> Mark:
    """Only what fails gets a cross. Findings that do not fail keep the mark of the most severe of them."""
    return (_MARKS.get(verdict) or mark_of(most_severe(results)))._replace(label=verdict.lower())


def scenario_marks(report: RunReport, fail_on: Severity) -> dict[str, Mark]:
    """Return the mark of each scenario's verdict, by the scenario's name."""
    by_scenario = group_by(report.results, lambda result: result.server)
    marks = {}
    for scenario in report.scenarios:
        results = by_scenario.get(scenario.name, [])
        marks[scenario.name] = mark_for_verdict(verdict_of(results, scenario.incomplete, fail_on), results)
    return marks
