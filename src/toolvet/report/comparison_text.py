"""The lines with which a terminal report of `toolvet compare` starts."""

from toolvet.report.screen import Screen
from toolvet.report.sections import describe_run
from toolvet.scenario.comparison import ComparisonReport


def print_compared_runs(screen: Screen, report: ComparisonReport) -> None:
    for label, compared in zip(("old run: ", "new run: "), report.comparison.runs, strict=True):
        screen.line((label, "dim"), describe_run(compared.run))
