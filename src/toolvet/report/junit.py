"""The JUnit XML report, with one suite for each server and one test case for each result.

It agrees with the exit code. A finding that fails the command is a `failure`, anything that makes the report incomplete
is an `error`, and a check that was not tested is `skipped`, never passed.
"""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from toolvet.core.results import Check, Report, Result, Severity, State
from toolvet.core.text import one_line
from toolvet.report.evidence import format_result
from toolvet.report.outline import group_by, mark_of
from toolvet.scenario.model import RunReport


def render(report: Report, fail_on: Severity) -> str:
    root = Element("testsuites", name=f"toolvet {report.command}")
    results = report.results + _gap_results(report, fail_on)
    for server, server_results in group_by(results, lambda result: result.server).items():
        root.append(_build_suite(one_line(server or "toolvet"), server_results, fail_on))
    _add_totals(root)
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def _gap_results(report: Report, fail_on: Severity) -> list[Result]:
    """Give each reason for which the report is incomplete a case, in the suite of each scenario that it concerns."""
    scenarios = report.scenarios if isinstance(report, RunReport) else []
    gaps = []
    for gap in report.incomplete:
        suites: list[str | None] = [scenario.name for scenario in scenarios if gap in scenario.incomplete]
        gaps += [Check("complete", suite).sensor_failed(gap) for suite in suites or [None]]
    if gaps or report.exit_code(fail_on) != 3 or any(result.state is State.SENSOR_FAILED for result in report.results):
        return gaps
    return [Check("complete").sensor_failed("nothing was tested")]


def _build_suite(server: str, results: list[Result], fail_on: Severity) -> Element:
    suite = Element("testsuite", name=server)
    name_counts: Counter[str] = Counter()
    for result in results:
        name = result.check if result.tool is None else f"{result.check} [{one_line(result.tool)}]"
        name_counts[name] += 1  # CI systems keep only one of the cases that share a name.
        case = SubElement(
            suite, "testcase", classname=server, name=name if name_counts[name] == 1 else f"{name} #{name_counts[name]}"
        )
        if result.location:
            case.attrib |= {"file": one_line(result.location.file, 1_000), "line": str(result.location.line)}
        case.append(_build_outcome(result, fail_on))
    _add_totals(suite)
    return suite


def _build_outcome(result: Result, fail_on: Severity) -> Element:
    message, text = one_line(result.message, 500), format_result(result)
    if result.fails(fail_on):
        outcome = Element("failure", message=message, type=str(result.severity))
    elif result.state is State.SENSOR_FAILED:
        outcome = Element("error", message=message, type=str(result.state))
    elif result.state is State.NOT_TESTED:
        outcome = Element("skipped", message=f"{result.reason}: {message}")
    else:
        outcome, text = Element("system-out"), f"{mark_of(result).label}: {text}"
    outcome.text = text
    return outcome


def _add_totals(element: Element) -> None:
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
