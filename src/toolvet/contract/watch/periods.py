"""Join a server's checks into periods of one health, and tell how long a check stays current."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from msgspec import Struct

from toolvet.contract.check.checking import Health
from toolvet.contract.watch.alerts import Sample

_MAX_OBSERVED_INTERVAL_S = 3_600
_GRACE_S = 60


class HealthPeriod(Struct, kw_only=True):
    """Checks in a row that found the same health, with no pause in the watching between them."""

    health: Health
    start: float
    end: float
    """When the next check found otherwise, or else when the last of its own checks was made."""
    is_end_seen: bool = False
    checks: int = 0
    causes: list[str] = []


def current_for_s(samples: Sequence[Sample], interval_s: float) -> float:
    """Return the age at which a check is stale. Cron or `--interval` may check less often than `interval_s` says."""
    gaps = [later.time - earlier.time for earlier, later in pairwise(samples[-10:])]
    return 2 * max(interval_s, min(median(gaps or [0]), _MAX_OBSERVED_INTERVAL_S)) + _GRACE_S


def find_periods(samples: Sequence[Sample], interval_s: float) -> list[HealthPeriod]:
    periods: list[HealthPeriod] = []
    for index, sample in enumerate(samples):
        period = periods[-1] if periods else None
        gap_s = sample.time - period.end if period else 0
        if gap_s > 2 * interval_s and gap_s > current_for_s(samples[max(index - 5, 0) : index + 5], interval_s):
            period = None
        if period:
            period.end, period.is_end_seen = sample.time, period.health != sample.health
        if period is None or period.is_end_seen:
            periods.append(period := HealthPeriod(health=sample.health, start=sample.time, end=sample.time))
        period.checks += 1
        if sample.cause and sample.cause not in period.causes[-20:]:
            period.causes.append(sample.cause)
    return periods
