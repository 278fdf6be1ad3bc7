"""The result types that every check returns and every report renders.

There is no score and no "safe". A check found something, found nothing, could not be run, or lost a sensor. Having
checked nothing is never a pass.
"""

import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field, structs, to_builtins


class State(StrEnum):
    """How a check ended."""

    FINDING = "finding"
    NO_FINDING_OBSERVED = "no_finding_observed"
    NOT_TESTED = "not_tested"
    SENSOR_FAILED = "sensor_failed"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def reaches(self, threshold: "Severity") -> bool:
        """Whether this severity is at least as high as `threshold`."""
        highest_first = list(Severity)
        return highest_first.index(self) <= highest_first.index(threshold)


class Reason(StrEnum):
    """Why a check was not tested."""

    CAPABILITY_ABSENT = "capability_absent"
    """No sensor can observe what the check asks about."""
    EVIDENCE_MISSING = "evidence_missing"
    """The sensor was available, but nothing exercised the tool."""


class Evidence(Struct, frozen=True, omit_defaults=True):
    """One observation that supports a result.

    `old` and `new` are unset where they do not apply, because null is a value.
    """

    kind: str
    summary: str
    pointer: str | None = None
    old: Any | UnsetType = UNSET
    new: Any | UnsetType = UNSET
    detail: str | None = None
    """Preformatted lines, such as a diff, system calls or the end of stderr."""
    event: int | None = None
    """The `seq` of an event in the command's trace, or in that of the trial which earlier evidence names."""
    run: str | None = None
    trial: str | None = None
    """The ids of the run and of the trial that this evidence stands for."""


class Location(Struct, frozen=True):
    """The line of a file that a result refers to."""

    file: str
    line: int = 1


class Result(Struct, frozen=True, kw_only=True):
    """The outcome of one check on one server or tool."""

    server: str | None
    tool: str | None
    check: str
    state: State
    severity: Severity | None = None
    reason: Reason | None = None
    message: str
    evidence: tuple[Evidence, ...] = ()
    reproduce: str | None = None
    accepted: str | None = None
    """The user's reason for accepting this finding. An accepted finding stays visible and does not fail."""
    location: Location | None = None

    def fails(self, threshold: Severity) -> bool:
        return self.severity is not None and self.accepted is None and self.severity.reaches(threshold)


class Check(Struct, frozen=True):
    """A named check on one server or tool, with a method that builds a `Result` for each of the four states."""

    name: str
    server: str | None = None
    tool: str | None = None

    def finding(
        self, severity: Severity, message: str, evidence: Iterable[Evidence] = (), reproduce: str | None = None
    ) -> Result:
        return self._result(State.FINDING, message, evidence, severity=severity, reproduce=reproduce)

    def no_finding(self, message: str, evidence: Iterable[Evidence] = ()) -> Result:
        return self._result(State.NO_FINDING_OBSERVED, message, evidence)

    def not_tested(self, reason: Reason, message: str, evidence: Iterable[Evidence] = ()) -> Result:
        return self._result(State.NOT_TESTED, message, evidence, reason=reason)

    def sensor_failed(self, message: str, evidence: Iterable[Evidence] = ()) -> Result:
        return self._result(State.SENSOR_FAILED, message, evidence)

    def _result(self, state: State, message: str, evidence: Iterable[Evidence], **fields: Any) -> Result:
        return Result(
            server=self.server,
            tool=self.tool,
            check=self.name,
            state=state,
            message=message,
            evidence=tuple(evidence),
            **fields,
        )


class ReportVerdict(StrEnum):
    """What results come to together. It is never "passed" or "safe", because a report says what was observed."""

    FAILED = "Failed"
    INCOMPLETE = "Incomplete"
    NO_FAILING_FINDING = "No failing finding"
    NO_FINDING = "No finding observed"

    @property
    def exit_code(self) -> int:
        return {ReportVerdict.FAILED: 1, ReportVerdict.INCOMPLETE: 3}.get(self, 0)


def verdict_of(results: Sequence[Result], incomplete: Sequence[str], fail_on: Severity) -> ReportVerdict:
    """Give the verdict on a report, or on one server or scenario of it. The exit code and every format follow this."""
    if any(result.fails(fail_on) for result in results):
        return ReportVerdict.FAILED
    states = {result.state for result in results}
    if incomplete or State.SENSOR_FAILED in states or states <= {State.NOT_TESTED}:
        return ReportVerdict.INCOMPLETE
    return ReportVerdict.NO_FAILING_FINDING if State.FINDING in states else ReportVerdict.NO_FINDING


class Report(Struct, kw_only=True):
    """All the results of one command.

    A command with more to report has a subclass, such as `AuditReport`, with a typed field for each further section.
    """

    command: str
    results: list[Result] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    """Why the command checked less than it should have, such as refused credentials or a missing lock."""
    sections: dict[str, Any] = field(default_factory=dict)
    """The further sections as JSON values, for users of the Python API. `plain_report` fills it from the subclass."""

    def exit_code(self, fail_on: Severity = Severity.ERROR) -> int:
        """Return 1 if a finding reaches `fail_on`, else 3 if the checks were incomplete, else 0."""
        return verdict_of(self.results, self.incomplete, fail_on).exit_code


def plain_report(report: Report) -> Report:
    """Return the public form of a report, in which `sections` holds what the JSON document holds."""
    typed = {name: value for name, value in structs.asdict(report).items() if name not in Report.__struct_fields__}
    sections = report.sections | json.loads(json.dumps(to_builtins(typed, str_keys=True)))
    return Report(command=report.command, results=report.results, incomplete=report.incomplete, sections=sections)
