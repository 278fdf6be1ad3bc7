import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.notify.receiver import receiver
from tests.support import ROOT, wait_until
from toolvet.contract.watch import HealthHistory, Sample
from toolvet.contract.watch.alert_sender import AlertSender
from toolvet.core.errors import UsageError
from toolvet.core.notify import WebhookChannel


@pytest.fixture
def history(tmp_path):
    with HealthHistory(tmp_path / "history.db") as opened:
        yield opened


def record(history, *healths):
    for number, health in enumerate(healths, 1):
        history.record(Sample("s", float(number), health, number / 1_000), [], threshold=1)


async def deliver(history, *hooks):
    channels = [WebhookChannel(hook.url) for hook in hooks]
    couriers = [AlertSender(history, channel, [each.key for each in channels], lambda _: None) for channel in channels]
    for courier in couriers:
        courier.wake(final_attempt=True)
    await asyncio.gather(*(courier.run() for courier in couriers))


def kinds(hook):
    return [body["kind"] for body in hook.bodies]


def test_latency_is_of_healthy_checks_and_credentials_do_not_lower_availability(history):
    record(history, *["up"] * 100, *["down"] * 25, "credentials")
    summary = history.summary("s")
    assert (summary.checks, summary.availability, summary.last.health) == (126, 0.8, "credentials")
    assert (summary.p50_s, summary.p95_s, summary.p99_s) == (0.05, 0.095, 0.099)


def test_a_server_that_was_never_checked_has_no_availability(history):
    assert history.summary("s").availability is None


def test_retention_drops_old_checks_and_keeps_the_alert_state(history):
    record(history, "down", "down", "down")
    history.delete_old(before=3.0)
    assert [sample.time for sample in history.samples("s")] == [3.0]
    assert history.record(Sample("s", 4.0, "down", 0.1), [], threshold=1) == []


async def test_a_channel_that_fails_holds_up_no_other_and_catches_up_in_order(history):
    record(history, "down", "up")
    with receiver() as sound, receiver() as failing:
        failing.status = 503
        await deliver(history, sound, failing)
        assert (kinds(sound), len(history.undelivered())) == (["down", "recovered"], 2)
        failing.status = 200
        await deliver(history, sound, failing)
    assert sound.bodies == failing.bodies and history.undelivered() == []


async def test_a_webhook_whose_address_is_corrected_gets_the_backlog(history):
    record(history, "down")
    with receiver() as wrong, receiver() as right:
        wrong.status = 404
        await deliver(history, wrong)
        await deliver(history, right)
    assert kinds(right) == ["down"]


async def test_two_watchers_send_an_alert_once(history):
    record(history, "down")
    with receiver() as hook, HealthHistory(history.path) as other:
        await asyncio.gather(deliver(history, hook), deliver(other, hook))
    assert kinds(hook) == ["down"]


async def test_an_alert_sender_retries_by_itself(history):
    record(history, "down")
    with receiver() as hook:
        hook.status, channel = 503, WebhookChannel(hook.url)
        running = asyncio.create_task(
            AlertSender(history, channel, [channel.key], lambda _: setattr(hook, "status", 200)).run()
        )
        await asyncio.to_thread(wait_until, lambda: hook.bodies)
        running.cancel()
    assert hook.bodies == hook.refused


def test_the_first_format_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((ROOT / "tests/formats/history-1.sql").read_text())
    with HealthHistory(tmp_path / "old.db") as history:
        assert history.summary("cases").availability == 0.5
        assert [alert.kind for alert in history.undelivered()] == ["down"]
        assert [alert.kind for alert in history.record(Sample("cases", 9e9, "up", 0.1), [], 1)] == ["recovered"]


def test_a_newer_format_says_to_upgrade(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="Upgrade"):
        HealthHistory(tmp_path / "new.db")
