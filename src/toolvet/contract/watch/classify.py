"""Split a check's results into health, which alerts after several failures, and drift, which alerts at once."""

from toolvet.contract.check.checking import Health
from toolvet.core.results import Report, Result, Severity, State
from toolvet.core.text import clip

_HEALTH_CHECKS = ("health.", "contract.expect")
_PROBE_CHECKS = ("contract.response", "contract.effects")


def classify_results(health: Health, report: Report) -> tuple[Health, str, list[Result]]:
    """Return the server's health, the cause if it is not up, and the drift findings."""
    findings = [result for result in report.results if result.state is State.FINDING and result.accepted is None]
    failure = next(
        (each for each in findings if each.check.startswith(_HEALTH_CHECKS) and each.fails(Severity.ERROR)), None
    )
    drifts = [each for each in findings if not each.check.startswith(_HEALTH_CHECKS)]
    if health == "up" and failure is None:
        return health, "", drifts
    if health != "up":  # A probe that fails because of an outage is not drift.
        drifts = [drift for drift in drifts if drift.check not in _PROBE_CHECKS]
    if failure:
        return "down", clip(f"{failure.tool}: {failure.message}" if failure.tool else failure.message, 1_000), drifts
    untested = (each.message for each in report.results if each.state is not State.NO_FINDING_OBSERVED)
    return health, clip(next(untested, None) or " ".join(report.incomplete), 1_000), drifts
