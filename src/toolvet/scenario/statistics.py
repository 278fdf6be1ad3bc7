"""How far a handful of trials can be trusted."""

from collections.abc import Sequence
from math import ceil, comb, sqrt
from statistics import median

from toolvet.scenario.model import Rate, Spread

_Z_95 = 1.959963984540054
_USUAL_K = (1, 2, 4, 8, 16, 32)


def rate(hits: int, trials: int) -> Rate:
    """The Wilson interval, which unlike the textbook one still has a width after 0 or `trials` hits."""
    z2 = _Z_95**2
    centre = (hits + z2 / 2) / (trials + z2)
    reach = _Z_95 * sqrt(hits * (trials - hits) / trials + z2 / 4) / (trials + z2)
    return Rate(hits / trials, low=centre - reach if hits else 0.0, high=centre + reach if hits < trials else 1.0)


def pass_k(successes: int, trials: int) -> dict[int, float]:
    """The unbiased estimate that k independent trials all succeed."""
    return {k: comb(successes, k) / comb(trials, k) for k in _USUAL_K if k <= trials}


def spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    return Spread(median(values), p95=sorted(values)[ceil(0.95 * len(values)) - 1], total=sum(values))
