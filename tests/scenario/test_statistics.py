from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.scenario.statistics import pass_k, spread, wilson_rate

samples = st.integers(1, 10).flatmap(lambda trials: st.tuples(st.integers(0, trials), st.just(trials)))


@pytest.mark.parametrize(("hits", "trials", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)])
def test_the_interval_is_wilsons(hits, trials, low, high):
    found = wilson_rate(hits, trials)
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


@given(samples)
def test_an_interval_holds_its_share_and_always_has_a_width(sample):
    found = wilson_rate(*sample)
    assert 0 <= found.low <= found.value <= found.high <= 1 and found.low < found.high


@given(samples)
def test_pass_k_is_the_share_of_all_choices_of_k_trials_that_hold_no_failure(sample):
    successes, trials = sample
    for k, chance in pass_k(successes, trials).items():
        choices = list(combinations(range(trials), k))
        assert chance == pytest.approx(sum(max(choice) < successes for choice in choices) / len(choices))


def test_a_spread_gives_the_median_and_the_95th_percentile():
    found = spread(range(1, 101))
    assert (found.median, found.p95, found.total, spread([])) == (50.5, 95, 5050, None)
