"""Sort the results of one check into health, which must fail several times to alert, and drift, which need not."""

from toolvet.check.checkup import Health
from toolvet.results import Report, Result, Severity, State
from toolvet.text import clip

_OF_HEALTH = ("health.", "contract.expect")
_OF_PROBES = ("contract.response", "contract.effects")


def read_check(health: Health, report: Report) -> tuple[Health, str, list[Result]]:
    """The health, its cause, and the drifts."""
    findings = [result for result in report.results if result.state is State.FINDING and result.accepted is None]
    failure = next(
        (each for each in findings if each.check.startswith(_OF_HEALTH) and each.fails(Severity.ERROR)), None
    )
    drifts = [each for each in findings if not each.check.startswith(_OF_HEALTH)]
    if health == "up" and failure is None:
        return health, "", drifts
    if health != "up":  # A probe that an outage cuts short has not drifted.
        drifts = [drift for drift in drifts if drift.check not in _OF_PROBES]
    if failure:
        return "down", clip(f"{failure.tool}: {failure.message}" if failure.tool else failure.message, 1_000), drifts
    untested = (each.message for each in report.results if each.state is not State.NO_FINDING_OBSERVED)
    return health, clip(next(untested, None) or " ".join(report.incomplete), 1_000), drifts
