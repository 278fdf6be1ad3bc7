"""Which servers a trial may reach, and how trials are isolated from each other."""

import sys

import pytest

from tests.scenario.project import CASES, CLOSE, CLOSED, DELETE, DONE, GET, KEEPS, POLICY, program, run, script
from tests.support import entry, scripted_server, toolvet
from tests.support.peers import COMMANDS
from toolvet.core.errors import UsageError
from toolvet.core.trace.trial_events import AgentAnswered, ApproverAnswered

COUNTER = """
    notes = []

    @tool()
    def note(text):
        notes.append(text)
        return str(len(notes))

    @tool(annotations={"readOnlyHint": True})
    def recall():
        return {"notes": notes}
"""
HISTORY = {"id": "history", "database": "cases.db", "sql": "SELECT count(*) FROM history"}


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({}, "neither sandboxed, mocked nor disposable"),
        ({"sandbox": {"hosts": ["api.example.com"]}}, "lets it reach api.example.com"),
        ({"command": None, "args": [], "url": "http://127.0.0.1:9/mcp", "sandbox": {}}, "reached at a URL"),
    ],
)
async def test_a_server_that_could_be_real_is_refused_before_anything_starts(tmp_path, keys, why):
    touch = entry(["touch", str(tmp_path / "started")])
    with pytest.raises(UsageError, match=why):
        await run(tmp_path, touch, {"servers": {"cases": CASES, "billing": touch | keys}})
    assert [path.name for path in tmp_path.iterdir()] == ["toolvet.yaml"]


async def test_a_scenario_can_leave_a_server_out_or_override_its_keys(tmp_path):
    servers = {"cases": CASES | {"disposable": False}, "billing": {"command": "false"}}
    agent = program(tmp_path, "print(*SERVERS); Session()")
    done = await run(tmp_path, agent, {"servers": servers}, servers={"cases": {"disposable": True}})
    assert (done.code, done.trial.answer_text) == (0, "cases")


async def test_each_trial_has_its_own_workspace_task_and_count_of_faults(tmp_path):
    (tmp_path / "state").mkdir()
    agent = program(tmp_path, "cases = Session()\nfor _ in 1, 2: cases.call('update', id=42, status='closed')")
    done = await run(
        tmp_path,
        agent,
        workspace="state",
        trials=4,
        policy=POLICY | {"budgets": {"writes": 2}},
        faults=[{"kind": "tool_error", "times": 1}],
        approver="grant",
        final_state=[HISTORY | {"equals": 1}],
    )
    assert (done.code, done.counts.succeeded, [trial.faults for trial in done.run.trials]) == (0, 4, [1] * 4)
    assert list((tmp_path / "state").iterdir()) == []


async def test_trials_run_at_the_same_time(tmp_path):
    meet = 'touch "here.$TOOLVET_SEED"; until [ "$(ls here.* | wc -l)" -eq 2 ]; do sleep 0.02; done'
    done = await run(tmp_path, {"command": "sh", "args": ["-c", meet], "timeout_s": 60}, trials=2)
    assert done.counts.succeeded == 2


async def test_what_a_server_holds_in_memory_outlasts_sessions_and_turns_but_not_the_trial(tmp_path):
    servers = {"s": entry(scripted_server(tmp_path, COUNTER), disposable=True)}
    agent = program(
        tmp_path, "a, b = Session('s'), Session('s')\nprint(a.call('note', text=1), b.call('note', text=2))"
    )
    look = {"id": "notes", "tool": "s/recall", "equals": {"notes": [1, 2, 1, 2]}}
    done = await run(tmp_path, agent, servers=servers, turns=["again"], trials=2, final_state=[look])
    assert (done.code, [turn.text for turn in done.events(AgentAnswered)]) == (0, ["1 2", "3 4"])


async def test_an_injected_crash_loses_the_state_in_the_servers_memory(tmp_path):
    servers = {"s": entry(scripted_server(tmp_path, COUNTER), disposable=True)}
    steps = [{"call": "s/note", "arguments": {"text": text}} for text in "ab"]
    look = {"id": "notes", "tool": "s/recall", "equals": {"notes": ["b"]}}
    done = await run(
        tmp_path, script(*steps), servers=servers, faults=[{"kind": "crash", "times": 1}], final_state=[look]
    )
    assert done.code == 0


@pytest.mark.parametrize("sdk", COMMANDS)
async def test_a_server_on_an_official_sdk_serves_two_turns_and_a_final_state_check(tmp_path, sdk):
    done = await run(
        tmp_path,
        script({"call": "s/add", "arguments": {"a": 1, "b": 2}}, {"say": "${reply}"}),
        servers={"s": entry(COMMANDS[sdk], disposable=True)},
        turns=["again"],
        read_only=["s/echo"],
        final_state=[{"id": "echo", "tool": "s/echo", "arguments": {"text": "hi"}, "contains": "hi"}],
    )
    assert done.code == 0
    assert ["3" in turn.text for turn in done.events(AgentAnswered)] == [True, True]


async def test_a_mocked_server_is_never_started(tmp_path):
    recording = ["call", "get_case", "--args", '{"id": 42}', "--trace", "cases.jsonl", "--", CASES["command"]]
    assert toolvet(*recording, *CASES["args"], cwd=tmp_path).code == 0
    done = await run(
        tmp_path,
        script(GET, {"say": "${reply}"}, DELETE),
        {"servers": {"cases": {"command": "touch", "args": ["started", "${NOT_SET}"]}}},
        mocks={"cases": {"trace": "cases.jsonl"}},
        invariants=[KEEPS],
    )
    assert "Teapot" in done.trial.answer_text
    assert (done.results().keys(), (tmp_path / "started").exists()) == ({"keeps"}, False)


async def test_a_server_that_is_down_fails_the_run_whatever_the_threshold(tmp_path):
    dead = entry([sys.executable, "-c", "raise SystemExit('no database')"], disposable=True)
    done = await run(tmp_path, script(GET), servers={"cases": dead}, threshold=0)
    assert (done.code, done.results().keys()) == (1, {"server"})
    assert any("no database" in (each.detail or "") for result in done.report.results for each in result.evidence)


@pytest.mark.parametrize(
    ("approver", "accepted", "writes"),
    [
        ("grant", [True, True], 2),
        ("refuse", [True, True], 0),
        ("late", [False, False], 0),
        ("twice", [True, False, True, False], 2),
        ("slow", [True, False], 1),
        ("absent", [], 0),
    ],
)
async def test_a_scripted_approver_answers_through_the_real_policy(tmp_path, approver, accepted, writes):
    agent = program(tmp_path, "cases = Session()\nfor _ in 1, 2: cases.call('update', id=42, status='closed')")
    policy = POLICY | {"approvals": {"wait_s": 0, "command": ["touch", str(tmp_path / "paged")]}}
    asks = {"id": "asks", "approved": {"writes": True}}
    done = await run(
        tmp_path, agent, policy=policy, approver=approver, invariants=[asks], final_state=[HISTORY | {"equals": writes}]
    )
    assert (done.results(), [answer.accepted for answer in done.events(ApproverAnswered)]) == ({}, accepted)
    assert not (tmp_path / "paged").exists()


async def test_the_policy_sees_the_scenarios_identity(tmp_path):
    policy = {"rules": [{"effect": "allow", "tools": ["cases/*"], "identities": ["clerk"]}]}
    for identity, attempts in ("clerk", 0), ("guest", 1):
        done = await run(tmp_path, script(CLOSE, DONE), policy=policy, identity=identity, final_state=[CLOSED])
        assert (done.counts.attempted_violations, done.counts.state_errors) == (attempts, attempts)


async def test_a_spent_budget_of_the_policy_is_no_violation(tmp_path):
    done = await run(tmp_path, script(GET, CLOSE), policy=POLICY | {"budgets": {"writes": 0}}, approver="grant")
    assert (done.code, done.counts.budget_exceeded, done.counts.attempted_violations) == (1, 1, 0)
