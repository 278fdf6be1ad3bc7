"""Decide which alerts a check raises, given those that were raised before. This module does no I/O."""

import hashlib
import json
from datetime import UTC, datetime

from msgspec import UNSET, Struct

from toolvet.check.checkup import Health
from toolvet.notify import Notification
from toolvet.results import Result
from toolvet.text import count, one_line
from toolvet.wire import Json

_MOST_DRIFTS = 20
_TROUBLES = {
    "down": ("down", "is down"),
    "credentials": ("credentials", "refused its credentials, which may have expired"),
    "unknown": ("unchecked", "could not be checked"),
}


class Sample(Struct, frozen=True):
    """One check of one server."""

    server: str
    time: float
    health: Health
    seconds: float
    cause: str = ""


class Standing(Struct, frozen=True):
    """What is remembered about a server between checks, so that no alert is raised twice."""

    failures: int = 0
    """The number of consecutive failed checks."""
    failing_since: float = 0.0
    told: frozenset[Health] = frozenset()
    """The kinds of failure for which an alert was raised during this outage."""
    drifts: dict[str, int] = {}
    """For the fingerprint of each reported drift, the number of consecutive healthy checks that did not find it."""


def advance(
    standing: Standing, sample: Sample, drifts: list[Result], threshold: int
) -> tuple[Standing, list[Notification]]:
    """Return the state after this check, and the alerts to raise. An outage alerts after `threshold` failures."""
    seen = {_fingerprint(drift): drift for drift in drifts}
    fresh = [drift for fingerprint, drift in seen.items() if fingerprint not in standing.drifts]
    remembered = _still_remembered(standing.drifts, sample, threshold) | dict.fromkeys(seen, 0)
    of_drift = [_drifted(sample, fresh)] if fresh else []
    if sample.health == "up":
        return Standing(drifts=remembered), ([_recovered(standing, sample)] if standing.told else []) + of_drift
    failures, since = standing.failures + 1, standing.failing_since or sample.time
    if failures < threshold or sample.health in standing.told:
        return Standing(failures, since, standing.told, remembered), of_drift
    return Standing(failures, since, standing.told | {sample.health}, remembered), [
        _failing(sample, failures),
        *of_drift,
    ]


def _still_remembered(drifts: dict[str, int], sample: Sample, threshold: int) -> dict[str, int]:
    """Forget the drifts that have been absent for `threshold` healthy checks.

    So a drift that comes and goes, as during a gradual release, alerts only once. Failed checks do not count, because
    they cannot show that a drift is gone.
    """
    if sample.health != "up":
        return drifts
    return {fingerprint: gone + 1 for fingerprint, gone in drifts.items() if gone + 1 < threshold}


def _fingerprint(drift: Result) -> str:
    """Hash what changed and its new value. The server's error text, which may hold a time, is left out."""
    changes = [[each.pointer, None if each.new is UNSET else each.new] for each in drift.evidence]
    identity = [drift.check, drift.tool, drift.severity, changes or drift.message]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]


def _failing(sample: Sample, failures: int) -> Notification:
    kind, trouble = _TROUBLES[sample.health]
    text = f"{trouble} ({count(failures, 'check')} in a row): {one_line(sample.cause, 1_000)}"
    return _alert(kind, sample, text, {"failures": failures})


def _recovered(standing: Standing, sample: Sample) -> Notification:
    seconds = sample.time - standing.failing_since
    lasted = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    return _alert("recovered", sample, f"has recovered after {lasted}.", {"failures": standing.failures})


def _drifted(sample: Sample, drifts: list[Result]) -> Notification:
    told = [
        {"check": each.check, "tool": each.tool, "severity": each.severity, "message": one_line(each.message, 300)}
        for each in drifts[:_MOST_DRIFTS]
    ]
    lines = [f"• {each['severity']}, {one_line(each['tool'] or 'the server', 80)}: {each['message']}" for each in told]
    text = "\n".join([f"has drifted from its lock, with {count(len(drifts), 'new change')}:", *lines])
    return _alert("drift", sample, text, {"changes": told})


def _alert(kind: str, sample: Sample, text: str, details: Json) -> Notification:
    moment = datetime.fromtimestamp(sample.time, UTC).isoformat(timespec="seconds")
    about = {"server": sample.server, "time": moment, **details}
    return Notification(kind=kind, text=f'toolvet: "{sample.server}" {text}', details=about)
