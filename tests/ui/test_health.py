"""The Health tab: outages, stale checks and objectives."""

import time
from datetime import datetime
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.policy import bank
from tests.support import TOOLVET, toolvet, write_config
from tests.support.browser import check_screen, press
from tests.ui.evidence import HOSTILE
from toolvet import Project
from toolvet.config import load
from toolvet.contract.watch import HealthHistory, Sample
from toolvet.ui.time_axis import TimeAxis

DAY_S = 86_400


@pytest.fixture
def tokyo(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def panel(page, name):
    return page.locator(".panel").filter(has=page.get_by_role("heading", name=name))


def test_every_outage_is_listed_and_drawn_and_an_old_check_is_not_up(tmp_path, open_page, tokyo):
    servers = {name: {"command": "absent"} for name in ("steady", "forgotten", "fresh")}
    now, failing = time.time(), {2_000: HOSTILE, 1_999: "no reply within 30 s", 30: "exited with code 1"}
    with HealthHistory.of(load(write_config(tmp_path, servers=servers))) as history:
        for minutes in (*range(3_000, 1_500, -1), *range(1_000, -1, -1)):
            cause = failing.get(minutes, "")
            health = "down" if cause else "up"
            history.record(Sample("steady", now - 60 * minutes, health, 0.2 + minutes % 700 / 2_000, cause), [], 2)
        history.record(Sample("forgotten", now - 2 * DAY_S - 60, "up", 0.1), [], 2)
    page = open_page(tmp_path, "health")
    badges = [panel(page, name).locator("h2 .badge").inner_text() for name in servers]
    assert badges == ["✓ up", "? stale", "never checked"]
    expect(panel(page, "forgotten")).to_contain_text("Last checked 2 days ago")
    assert "? stale, was up" in toolvet("watch", "forgotten", "--status", cwd=tmp_path).out

    short, long = panel(page, "steady").locator(".outage").all_inner_texts()
    start, end = (f"{datetime.fromtimestamp(now - 60 * minutes):%Y-%m-%d %H:%M:%S} JST" for minutes in (30, 29))
    assert f"from {start} to {end} (1 min, 1 check)" in short and "Exited with code 1" in short
    assert "(2 min, 2 checks)" in long and HOSTILE in long and "No reply within 30 s" in long
    expect(page.get_by_role("img", name="Availability, with 2 outages").locator("rect.error")).to_have_count(2)
    check_screen(page, "health")

    press(page.get_by_role("link", name="Last hour"))
    expect(panel(page, "steady").locator(".outage")).to_have_count(1)
    expect(panel(page, "forgotten")).to_contain_text("No check was made in the last hour.")


@pytest.mark.parametrize("span_s", [600, 3_600, 20_000, DAY_S, 3 * DAY_S, 7 * DAY_S, 30 * DAY_S, 400 * DAY_S])
def test_the_axis_has_a_few_distinct_labels_that_do_not_touch_on_a_phone(span_s):
    for end in range(1_900_000_000, 1_900_000_000 + DAY_S, 7_919):
        positions, labels = zip(*TimeAxis(end - span_s, end).ticks(), strict=True)
        assert 2 <= len(labels) <= 5 and min(b - a for a, b in pairwise(positions)) >= 19.9


def test_a_missed_objective_leads_to_the_call_that_broke_it(tmp_path, open_page):
    small = {"id": "small", "never": {"tool": "bank/pay", "when": "args.amount > 100"}}
    servers = {"bank": {"command": "absent"}}
    path = bank.write(tmp_path, bank.ALLOW)
    for amount in (5, 500):
        with Project(command=[*TOOLVET, "proxy", "-c", str(path), "--task-id", f"pay-{amount}"]).connect() as proxy:
            proxy.call("pay", to="ann", amount=amount)
    write_config(
        tmp_path, servers=servers, watch={"objectives": [{"id": "thrift", "target": 0.9, "invariants": [small]}]}
    )
    page = open_page(tmp_path, "health")
    expect(panel(page, "thrift").locator(".badge")).to_have_text("never measured")
    toolvet("watch", "--once", cwd=tmp_path)
    page.reload()
    expect(panel(page, "thrift")).to_contain_text("1 of 2 tasks in the last 24 h kept the invariants (50.00%)")
    expect(panel(page, "bank").locator(".outage")).to_contain_text("until now")
    check_screen(page, "health-objective")
    press(page.get_by_role("link", name="Show the call"))
    expect(page.locator("#found")).to_contain_text('bank/pay {"to": "ann", "amount": 500}')
