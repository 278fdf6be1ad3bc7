"""Statistics on trials: confidence intervals, pass^k, significance, and agreement between raters."""

from collections.abc import Sequence
from math import ceil, comb, exp, lgamma, sqrt
from statistics import median

from toolvet.scenario.model import Rate, Spread

_Z_95 = 1.959963984540054
_USUAL_K = (1, 2, 4, 8, 16, 32)


def wilson_rate(hits: int, trials: int) -> Rate:
    """The share of hits with its Wilson interval, which keeps a width even if no trial or every trial is a hit."""
    z2 = _Z_95**2
    centre = (hits + z2 / 2) / (trials + z2)
    margin = _Z_95 * sqrt(hits * (trials - hits) / trials + z2 / 4) / (trials + z2)
    return Rate(hits / trials, low=centre - margin if hits else 0.0, high=centre + margin if hits < trials else 1.0)


def replayed_rate(hits: int, trials: int) -> Rate:
    """The share of hits among replayed trials. They are no new samples, so they do not narrow the interval."""
    return Rate(hits / trials, low=0.0, high=1.0)


def pass_k(successes: int, trials: int) -> dict[int, float]:
    """For each usual k, the unbiased estimate of the chance that k independent trials all succeed."""
    return {k: comb(successes, k) / comb(trials, k) for k in _USUAL_K if k <= trials}


def spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    return Spread(median(values), p95=sorted(values)[ceil(0.95 * len(values)) - 1], total=sum(values))


def drop_p_value(old_hits: int, old_trials: int, new_hits: int, new_trials: int) -> float:
    """Fisher's exact test, one-sided: how often the new trials would get so few of all the hits by chance."""
    hits, trials = old_hits + new_hits, old_trials + new_trials
    possible = range(max(0, hits - old_trials), new_hits + 1)
    terms = (_log_comb(new_trials, k) + _log_comb(old_trials, hits - k) - _log_comb(trials, hits) for k in possible)
    return min(sum(map(exp, terms)), 1.0)


def kappa(labels: Sequence[str], ratings: Sequence[str]) -> float:
    """Cohen's kappa: 1 is full agreement, and 0 is what guessing would give. The labels must not all be the same."""
    agreed = sum(map(str.__eq__, labels, ratings)) / len(labels)
    by_chance = sum(labels.count(kind) * ratings.count(kind) for kind in set(labels)) / len(labels) ** 2
    return (agreed - by_chance) / (1 - by_chance)


def _log_comb(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
