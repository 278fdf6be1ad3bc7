"""The SARIF 2.1.0 report, for code scanning.

Viewers raise an alert for every SARIF result, whatever its `kind`, and GitHub does so even for a suppressed one. So
only findings that the user has not accepted become results. An accepted finding, a check that was not tested, and one
whose sensor failed become notifications of the run.
"""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote

from toolvet import __version__
from toolvet.core.results import Location, Report, Result, Severity, State
from toolvet.core.text import one_line, visible
from toolvet.core.wire import Json
from toolvet.report.evidence import format_result
from toolvet.report.outline import mark_of, subject_of

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_NOTIFICATION_LEVELS = {State.SENSOR_FAILED: "error", State.NOT_TESTED: "warning", State.FINDING: "note"}
_NO_FILE = Location("command-line")
"""Stands for a server that no file names. GitHub needs a path, but not that it exists."""


def render(report: Report, fail_on: Severity) -> str:
    rules = sorted({result.check for result in report.results})
    run = {
        "tool": {
            "driver": {"name": "toolvet", "version": __version__, "rules": [_build_rule(check) for check in rules]}
        },
        "automationDetails": {"id": f"toolvet/{report.command}/"},
        "invocations": [_build_invocation(report, fail_on)],
        "results": [_build_result(result, rules) for result in report.results if _raises_alert(result)],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _raises_alert(result: Result) -> bool:
    return result.state is State.FINDING and result.accepted is None


def _build_rule(check: str) -> Json:
    family, _, name = check.partition(".")
    title = f"{family.capitalize()}: {name.replace('_', ' ')}"
    return {"id": check, "shortDescription": _escaped_message(title), "properties": {"tags": [family]}}


def _build_invocation(report: Report, fail_on: Severity) -> Json:
    notifications = [{"level": "error", "message": _escaped_message(gap)} for gap in report.incomplete]
    notifications += [
        _build_notification(result)
        for result in report.results
        if result.state in _NOTIFICATION_LEVELS and not _raises_alert(result)
    ]
    code = report.exit_code(fail_on)
    return {"executionSuccessful": code != 3, "exitCode": code, "toolExecutionNotifications": notifications}


def _build_notification(result: Result) -> Json:
    return {
        "level": _NOTIFICATION_LEVELS[result.state],
        "associatedRule": {"id": result.check},
        "message": _result_message(result, f"{mark_of(result).label}: "),
        "locations": _build_locations(result),
        "properties": {"state": result.state, "reason": result.reason, "accepted": result.accepted},
    }


def _build_result(finding: Result, rules: list[str]) -> Json:
    return {
        "ruleId": finding.check,
        "ruleIndex": rules.index(finding.check),
        "level": finding.severity,
        "message": _result_message(finding),
        "locations": _build_locations(finding),
        "partialFingerprints": {"toolvet/v1": _fingerprint(finding)},
    }


def _result_message(result: Result, prefix: str = "") -> Json:
    subject = one_line(subject_of(result))
    return _escaped_message(
        f"{subject}: {prefix}{format_result(result)}" if subject else prefix + format_result(result)
    )


def _escaped_message(text: str) -> Json:
    """Return a SARIF message with brackets and braces escaped, which would otherwise make links and placeholders."""
    return {"text": re.sub(r"[\[\]]|\\(?=\\*[\[\]])", r"\\\g<0>", visible(text)).replace("{", "{{").replace("}", "}}")}


def _build_locations(result: Result) -> list[Json]:
    location: Json = {"physicalLocation": _physical_location(result.location or _NO_FILE)}
    if subject := subject_of(result):
        location["logicalLocations"] = [{"fullyQualifiedName": one_line(subject)}]
    return [location]


def _physical_location(location: Location) -> Json:
    path = Path(location.file)
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
    return {"artifactLocation": {"uri": uri}, "region": {"startLine": max(location.line, 1)}}


def _fingerprint(finding: Result) -> str:
    """Return a hash that identifies a finding from run to run. It leaves out line numbers, times and counts."""
    pointers = sorted({evidence.pointer or "" for evidence in finding.evidence})
    identity = finding.check, finding.server, finding.tool, re.sub(r"\d[\d.,]*", "", finding.message), pointers
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
