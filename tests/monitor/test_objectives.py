"""Objectives on live traffic, measured from the traces that real proxies write."""

import asyncio
import sys
import time
from urllib.request import urlopen

import pytest
from msgspec import structs

from tests.support import CASES_SERVER, TOOLVET, entry, toolvet, write_config
from toolvet import Project, config
from toolvet.config.watch import WatchSettings
from toolvet.contract.watch import HealthHistory, HealthWatcher
from toolvet.contract.watch.metrics import WatchMetrics
from toolvet.contract.watch.objectives import ObjectiveStatus, decide_objective_alert
from toolvet.core.errors import UsageError
from toolvet.scenario.live import ObjectiveMeter

READS_FIRST = {"id": "reads", "first": {"tool": "files/get_case"}, "then": {"tool": "cases/update"}, "same": "id"}
KEEPS = {"id": "keeps", "never": {"tool": "cases/delete"}}
GET, CLOSE, DELETE = ("get_case", {"id": 42}), ("update", {"id": 42, "status": "closed"}), ("delete", {"id": 43})
POLICY = {"rules": [{"effect": "allow", "tools": ["*/*"]}, {"effect": "deny", "tools": ["*/delete"]}]}
STORE_ALERT = [sys.executable, "-S", "-c", "import sys; open('alerts', 'a').write(sys.stdin.read() + '\\n')"]


def configure(folder, *objectives, **sections):
    server = entry(CASES_SERVER, env={"CASES_DB": str(folder / "cases.db")})
    watch = {"command": STORE_ALERT, "objectives": [{"id": "careful", "target": 0.9} | each for each in objectives]}
    sections = {"servers": {"cases": server, "files": server}, "policy": POLICY, "watch": watch} | sections
    return config.load(write_config(folder, **sections))


def work(folder, server, *options, calls):
    with Project(command=[*TOOLVET, "proxy", server, "-c", str(folder / "toolvet.yaml"), *options]).connect() as proxy:
        for tool, arguments in calls:
            proxy.call(tool, arguments)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three tasks: a good one that spans two proxies, one that skips the read, and a standing one that is stopped."""
    folder = tmp_path_factory.mktemp("live")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOOLVET_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        configure(folder)
        work(folder, "files", "--task-id", "good", "--trace", str(folder / "logs/files.jsonl"), calls=[GET])
        work(folder, "cases", "--task-id", "good", calls=[CLOSE])
        work(folder, "cases", "--task-id", "hasty", "--identity", "bot", calls=[CLOSE])
        work(folder, "cases", calls=[GET, DELETE])
    return folder


def measure(folder, after_s=0, **objective):
    return ObjectiveMeter(configure(folder, objective))(time.time() + after_s)[0]


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ({"invariants": [READS_FIRST, KEEPS]}, (1, 2, "finding")),
        ({"invariants": [READS_FIRST, KEEPS], "count_attempts": False}, (2, 1, "finding")),
        ({"invariants": [READS_FIRST], "target": 0.6}, (2, 1, "no_finding_observed")),
        ({"invariants": [READS_FIRST], "identities": ["b*"]}, (0, 1, "finding")),
        ({"invariants": [READS_FIRST], "min_tasks": 4}, (2, 1, "not_tested")),
        (
            {"invariants": [{"id": "reads-only", "never": {"tool": "files/*", "writes": True}}]},
            (3, 0, "no_finding_observed"),
        ),
        ({"invariants": [{"id": "typo", "never": {"tool": "cases/delet"}}]}, (3, 0, "not_tested")),
        ({"invariants": [{"id": "odd", "never": {"when": "args.absent > 1"}}]}, (0, 0, "sensor_failed")),
    ],
)
def test_each_task_is_judged_across_proxies_and_files(folder, objective, expected):
    status = measure(folder, **objective)
    assert (status.kept, status.broken, status.state) == expected


def test_a_required_call_is_missed_only_once_the_task_has_ended_and_old_tasks_leave_the_window(folder):
    must = {"invariants": [{"id": "closes", "must": {"tool": "cases/update"}}], "idle_s": 3_000}
    statuses = [measure(folder, after_s, **must) for after_s in (0, 4_000, 90_000)]
    assert [(each.running, each.kept, each.broken) for each in statuses] == [(3, 0, 0), (0, 2, 1), (0, 0, 0)]
    assert [each.state for each in statuses] == ["not_tested", "finding", "not_tested"]


def test_a_running_watch_counts_a_renamed_trace_once_and_tells_of_damage_and_recovery(folder):
    once = {"id": "once", "at_most": 1, "of": {"tool": "files/get_case"}}
    meter, trace = ObjectiveMeter(configure(folder, {"invariants": [once]})), folder / "logs/files.jsonl"
    [met] = meter(time.time())
    whole, archive = trace.read_bytes(), trace.rename(trace.with_name("files.20300101T000000Z-abcd.jsonl"))
    try:
        archive.write_bytes(whole + b"garbage\n" + b'{"type":"unfinish')
        [damaged] = meter(time.time())
    finally:
        archive.rename(trace).write_bytes(whole)
    assert (met.kept, damaged.kept, damaged.broken) == (3, 3, 0)
    assert damaged.problems[0].endswith(f"line {len(whole.splitlines()) + 1}: this is not a trace event.")
    steps = [(None, met), (met, damaged), (damaged, damaged), (damaged, met)]
    kinds = [[alert.kind for alert in decide_objective_alert(*step)] for step in steps]
    assert kinds == [[], ["objective_unchecked"], [], ["objective_met"]]


def test_a_recovery_is_told_once_also_after_a_quiet_night_and_a_restart(tmp_path):
    def record(kept, broken):
        status = ObjectiveStatus(id="o", time=1, target=0.9, window_s=60, min_tasks=1, kept=kept, broken=broken)
        with HealthHistory(tmp_path / "history.db") as history:
            return [alert.kind for alert in history.record_objective(status)]

    quiet, met, missed = (0, 0), (1, 0), (0, 1)
    kinds = [record(*counts) for counts in (quiet, met, missed, quiet, quiet, met, quiet, met)]
    assert kinds == [[], [], ["objective_missed"], [], [], ["objective_met"], [], []]


def test_watch_fails_and_alerts_once_when_a_scenarios_invariants_are_missed(folder):
    scenario = {"name": "close", "task": "Close.", "agent": {"command": "agent"}, "invariants": [READS_FIRST]}
    configure(folder, {"scenario": "close"}, scenarios=[scenario])
    runs = [toolvet("watch", "cases", "--once", "--json", cwd=folder) for _ in range(2)]
    [result] = runs[1].results("watch.objective")
    assert runs[1].code == 1 and result["message"].startswith("2 of 3 tasks in the last 24 h kept the invariants")
    assert result["evidence"][0]["summary"].startswith("task hasty broke reads: cases/update came before")
    [alert] = (folder / "alerts").read_text().splitlines()
    assert '"kind": "objective_missed"' in alert and "task hasty broke reads" in alert
    assert "missed" in toolvet("watch", "--status", cwd=folder).out


async def test_a_watch_that_keeps_running_measures_again_and_serves_the_counts(folder, tmp_path):
    loaded, metrics = configure(folder, {"invariants": [READS_FIRST]}), WatchMetrics()
    measured = asyncio.Queue()
    with HealthHistory(tmp_path / "history.db") as history, metrics.serve("127.0.0.1", 0) as port:
        quiet = structs.replace(loaded, watch=WatchSettings())
        watcher = HealthWatcher(
            quiet, history, publish=lambda report: report, warn=print, measure=ObjectiveMeter(loaded)
        )
        watcher.objective_listeners += [metrics.observe_objective, lambda _, alerts: measured.put_nowait(len(alerts))]
        watching = asyncio.create_task(watcher.check_forever([], 0.01))
        assert [await measured.get() for _ in range(3)] == [1, 0, 0]
        watching.cancel()
        await asyncio.wait([watching])
        served = await asyncio.to_thread(lambda: urlopen(f"http://127.0.0.1:{port}/metrics").read().decode())
    assert 'toolvet_watch_objective_tasks{objective="careful",verdict="broken"} 1.0' in served


@pytest.mark.parametrize(
    ("objective", "sections", "said"),
    [
        ({"scenario": "absent"}, {}, 'there is no scenario "absent"'),
        ({"invariants": [{"id": "a", "never": {"tool": "caes/x"}}]}, {}, '"caes/x" names none of'),
        ({"invariants": [{"id": "a", "cel": "answer != ''"}]}, {}, "which no proxy sees"),
        ({"invariants": [{"id": "a", "must": {}}], "window_s": 60}, {}, "no task would end"),
        ({"invariants": [READS_FIRST]}, {"trace": {"hash_content": True}}, "keeps out of the traces"),
    ],
)
def test_an_objective_that_traffic_cannot_show_is_refused(tmp_path, objective, sections, said):
    with pytest.raises(UsageError, match=f'^the objective "careful": .*{said}'):
        ObjectiveMeter(configure(tmp_path, objective, **sections))
