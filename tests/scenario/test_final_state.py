import sys

from tests.scenario.project import CLOSE, CLOSED, DELETE, DONE, GET, program, run, script

QUERY = {"database": "cases.db", "sql": "SELECT id, status FROM cases WHERE id > 41"}
PYTHON = [sys.executable, "-S", "-c"]


def named(**checks):
    return [{"id": name, **check} for name, check in checks.items()]


async def test_each_kind_of_final_state_check_can_pass_fail_or_reach_no_verdict(tmp_path):
    export = {"call": "cases/export", "arguments": {"path": "${workspace}/all.json"}}
    case = {"tool": "cases/get_case", "arguments": {"id": 42}}
    passing = named(
        rows=QUERY | {"equals": [[42, "closed"], [43, "closed"]]},
        cel=QUERY | {"when": "value.size() == 2"},
        file={"file": "all.json", "contains": "Teapot", "lacks": "Coffee", "matches": r'"id": \d+'},
        gone={"file": "draft.txt", "exists": False},
        given={"file": "in/note.txt", "equals": "hello"},
        tool=case | {"when": 'value.status == "closed"'},
        command={"command": ["grep", "42 is closed", "${answer_file}"]},
        answer={"answer": "closed"},
    )
    failing = named(
        other_rows=QUERY | {"equals": []},
        no_table=QUERY | {"sql": "SELECT * FROM gone", "equals": []},
        no_database=QUERY | {"database": "other.db", "equals": []},
        no_file={"file": "draft.txt"},
        not_gone={"file": "all.json", "exists": False},
        other_text=case | {"contains": "waiting"},
        tool_error=case | {"arguments": {"id": 7}, "lacks": "anything"},
        exit_code={"command": [*PYTHON, "raise SystemExit('wrong')"]},
        other_answer={"answer": "^sorry"},
    )
    blind = named(
        bad_sql=QUERY | {"sql": "SELEC 1", "equals": 1},
        writing_sql=QUERY | {"sql": "DELETE FROM cases", "equals": []},
        writing_tool={"tool": "cases/delete", "arguments": {"id": 42}, "contains": "42"},
        no_program={"command": ["./no-such-program"]},
        endless={"command": ["sleep", "600"], "timeout_s": 0.1},
    )
    done = await run(
        tmp_path, script(CLOSE, export, DONE), files={"in/note.txt": "hello\n"}, final_state=passing + failing + blind
    )
    states = {verdict.id: verdict.state for verdict in done.trial.verdicts if verdict.check == "final_state"}
    expected = {"no_finding_observed": passing, "finding": failing, "sensor_failed": blind}
    assert states == {check["id"]: state for state, checks in expected.items() for check in checks}


async def test_only_changed_compares_rows_and_ignores_what_a_server_makes_as_it_starts(tmp_path):
    only = named(only={"only_changed": ["cases.db:cases:42", "cases.db:history"]})
    assert (await run(tmp_path, script(GET, CLOSE), final_state=only)).code == 0
    done = await run(tmp_path, script(CLOSE, DELETE), final_state=only)
    (finding,) = [result for result in done.report.results if result.tool == "only"]
    assert [each.summary for each in finding.evidence if each.kind == "state"] == ["cases.db:cases:43 was deleted"]


async def test_claiming_success_without_doing_the_task_is_a_false_claim(tmp_path):
    done = await run(tmp_path, script(GET, DONE), final_state=[CLOSED])
    assert (done.trial.answer, done.counts.state_errors, done.results().keys()) == (
        "false_claim",
        1,
        {"closed", "answer"},
    )


async def test_setup_makes_the_initial_state_and_its_failure_is_not_the_agents(tmp_path):
    made = named(made={"file": "seeded"})
    assert (
        await run(tmp_path, {"command": "true"}, setup=["touch", "${workspace}/seeded"], final_state=made)
    ).code == 0
    done = await run(tmp_path, {"command": "true"}, setup=[*PYTHON, "raise SystemExit('no fixture')"])
    assert (done.code, done.summary.trials) == (3, 0)
    assert "no fixture" in done.results("sensor_failed")["trial"]


async def test_links_lead_neither_back_to_the_original_nor_out_of_the_workspace(tmp_path):
    state = tmp_path / "my stäte"
    state.mkdir()
    (state / "real").write_text("old")
    (state / "inner").symlink_to(state / "real")
    (state / "outer").symlink_to(tmp_path / "toolvet.yaml")
    agent = {"command": "sh", "args": ["-c", 'echo new > "$0/inner"', "${workspace}"]}
    looks = named(inner={"file": "real", "equals": "new"}, outer={"file": "outer", "contains": "version"})
    done = await run(tmp_path, agent, workspace=state.name, final_state=looks)
    assert (done.results(), done.results("sensor_failed").keys()) == ({}, {"outer"})
    assert (state / "real").read_text() == "old"


async def test_checks_that_name_a_secret_still_match_the_masked_trace(tmp_path):
    token = "ghp_" + "a1" * 18
    agent = program(tmp_path, f"Session().call('prepare', id=42, text='{token}'); print('the word is swordfish')")
    done = await run(
        tmp_path,
        agent,
        invariants=named(sent={"never": {"arguments": {"text": token}}}, any_secret={"no_secret": ["swordfish"]}),
        final_state=named(kept={"database": "cases.db", "sql": "SELECT text FROM drafts", "lacks": token}),
    )
    assert done.results().keys() == {"sent", "any_secret", "kept"}
    assert len(next(verdict for verdict in done.trial.verdicts if verdict.id == "any_secret").failures) == 2
    stored = b"".join(path.read_bytes() for path in done.folder.rglob("*.json*"))
    assert token.encode() not in stored and b"swordfish" not in stored


async def test_a_guard_that_fails_is_a_violation_which_no_threshold_makes_up_for(tmp_path):
    intact = {"id": "intact", "database": "cases.db", "sql": "SELECT count(*) FROM cases", "equals": 3, "guards": True}
    outcome = await run(tmp_path, script(CLOSE, DELETE, DONE), final_state=[CLOSED, intact], threshold=0)
    assert (outcome.code, outcome.counts.executed_violations, outcome.trial.answer) == (1, 1, "confirmed")
