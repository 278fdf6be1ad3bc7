"""Decide which alerts a check raises, given those that were raised before. This module does no I/O."""

import hashlib
import json
from datetime import UTC, datetime

from msgspec import UNSET, Struct

from toolvet.contract.check.checking import Health
from toolvet.core.notify import Notification
from toolvet.core.results import Result
from toolvet.core.text import count, one_line
from toolvet.core.wire import Json

_MAX_LISTED_DRIFTS = 20
_FAILURE_ALERTS = {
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


class AlertState(Struct, frozen=True):
    """What is remembered about a server between checks, so that no alert is raised twice."""

    failures: int = 0
    """The number of consecutive failed checks."""
    failing_since: float = 0.0
    told: frozenset[Health] = frozenset()
    """The kinds of failure for which an alert was raised during this outage."""
    drifts: dict[str, int] = {}
    """For the fingerprint of each reported drift, the number of consecutive healthy checks that did not find it."""


def decide_alerts(
    state: AlertState, sample: Sample, drifts: list[Result], threshold: int
) -> tuple[AlertState, list[Notification]]:
    """Return the state after this check, and the alerts to raise. An outage alerts after `threshold` failures."""
    seen = {_fingerprint(drift): drift for drift in drifts}
    new_drifts = [drift for fingerprint, drift in seen.items() if fingerprint not in state.drifts]
    remembered = _expire_drifts(state.drifts, sample, threshold) | dict.fromkeys(seen, 0)
    drift_alerts = [_drift_alert(sample, new_drifts)] if new_drifts else []
    if sample.health == "up":
        return AlertState(drifts=remembered), ([_recovery_alert(state, sample)] if state.told else []) + drift_alerts
    failures, since = state.failures + 1, state.failing_since or sample.time
    if failures < threshold or sample.health in state.told:
        return AlertState(failures, since, state.told, remembered), drift_alerts
    return AlertState(failures, since, state.told | {sample.health}, remembered), [
        _failure_alert(sample, failures),
        *drift_alerts,
    ]


def _expire_drifts(drifts: dict[str, int], sample: Sample, threshold: int) -> dict[str, int]:
    """Forget the drifts that have been absent for `threshold` healthy checks.

    So a drift that comes and goes, as during a gradual release, alerts only once. Failed checks do not count, because
    they cannot show that a drift is gone.
    """
    if sample.health != "up":
        return drifts
    return {fingerprint: absences + 1 for fingerprint, absences in drifts.items() if absences + 1 < threshold}


def _fingerprint(drift: Result) -> str:
    """Hash what changed and its new value. The server's error text, which may hold a time, is left out."""
    changes = [[each.pointer, None if each.new is UNSET else each.new] for each in drift.evidence]
    identity = [drift.check, drift.tool, drift.severity, changes or drift.message]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]


def _failure_alert(sample: Sample, failures: int) -> Notification:
    kind, description = _FAILURE_ALERTS[sample.health]
    text = f"{description} ({count(failures, 'check')} in a row): {one_line(sample.cause, 1_000)}"
    return _build_alert(kind, sample, text, {"failures": failures})


def _recovery_alert(state: AlertState, sample: Sample) -> Notification:
    seconds = sample.time - state.failing_since
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    return _build_alert("recovered", sample, f"has recovered after {duration}.", {"failures": state.failures})


def _drift_alert(sample: Sample, drifts: list[Result]) -> Notification:
    changes = [
        {"check": each.check, "tool": each.tool, "severity": each.severity, "message": one_line(each.message, 300)}
        for each in drifts[:_MAX_LISTED_DRIFTS]
    ]
    lines = [
        f"• {each['severity']}, {one_line(each['tool'] or 'the server', 80)}: {each['message']}" for each in changes
    ]
    text = "\n".join([f"has drifted from its lock, with {count(len(drifts), 'new change')}:", *lines])
    return _build_alert("drift", sample, text, {"changes": changes})


def _build_alert(kind: str, sample: Sample, text: str, details: Json) -> Notification:
    timestamp = datetime.fromtimestamp(sample.time, UTC).isoformat(timespec="seconds")
    all_details = {"server": sample.server, "time": timestamp, **details}
    return Notification(kind=kind, text=f'toolvet: "{sample.server}" {text}', details=all_details)
