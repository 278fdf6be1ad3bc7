from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from toolvet.contract.watch.alerts import AlertState, Sample, decide_alerts
from toolvet.core.results import Check, Evidence, Severity


def reworded(new):
    evidence = Evidence("drift", "description", "/description", old="Reads.", new=new)
    return Check("contract.tools", "s", "read").finding(Severity.WARNING, "The description changed.", [evidence])


def alerts_for(*checks, threshold=2):
    """Return each alert's kind and check number. A check is a health, or the drifts of a server that is up."""
    state, kinds = AlertState(), []
    for number, check in enumerate(checks):
        health, drifts = (check, []) if isinstance(check, str) else ("up", check)
        state, alerts = decide_alerts(state, Sample("s", 1.0 + number, health, 0.1), drifts, threshold)
        kinds += [(alert.kind, number) for alert in alerts]
    return kinds


@given(st.lists(st.sampled_from(["up", "down"])), st.integers(1, 4))
def test_each_outage_that_is_long_enough_gives_one_alert_and_one_recovery(healths, threshold):
    outages = [health for health, run in groupby(healths) if health == "down" and len(list(run)) >= threshold]
    assert [kind for kind, _ in alerts_for(*healths, "up", threshold=threshold)] == ["down", "recovered"] * len(outages)


def test_refused_credentials_are_never_called_an_outage():
    assert alerts_for("credentials", "credentials", "credentials", "up") == [("credentials", 1), ("recovered", 3)]


def test_each_kind_of_failure_alerts_once_in_an_outage():
    assert alerts_for("down", "credentials", "down", "credentials", "down") == [("credentials", 1), ("down", 2)]


def test_a_watcher_that_cannot_check_says_so():
    assert alerts_for("unknown", "unknown") == [("unchecked", 1)]


def test_a_drift_alerts_once_even_across_an_outage():
    drift = [reworded("Writes.")]
    assert alerts_for(drift, drift, "down", "down", "down", drift) == [("drift", 0), ("down", 3), ("recovered", 5)]


def test_a_further_change_of_the_same_text_is_a_new_drift():
    assert alerts_for([reworded("Writes.")], [reworded("Deletes.")]) == [("drift", 0), ("drift", 1)]


def test_a_drift_that_flickers_is_not_new_but_one_that_returns_is():
    drift = [reworded("Writes.")]
    assert alerts_for(drift, "up", drift, "up", "up", drift) == [("drift", 0), ("drift", 5)]
