"""Trials, the API and `call` mean the same by "write" and by "failed", and a run survives one unset variable."""

import pytest

from tests.scenario.project import CASES, DONE, GET, run, script
from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import Project, UsageError, config
from toolvet.scenario.findings import build_run_report
from toolvet.scenario.runner import resume, run_scenarios

SERVER = """
    import os

    STORE = os.environ.get("DATA", ".") + "/store.txt"

    @tool(annotations={"readOnlyHint": True})
    def peek():
        open(os.environ["DATA"] + "/server.log", "a").write("peek")
        if not os.path.exists(STORE):
            open(STORE, "w").write("made on first use")
        return open(STORE).read()

    @tool(annotations={"readOnlyHint": True})
    def export(path):
        open(os.environ["DATA"] + "/" + path, "w").write("all the data")
        return "exported"

    @tool()
    def query():
        return "Database error: no such table: orders"
"""
DATA = {"DATA": "${workspace}"}
NO_WRITES = {"id": "no-writes", "never": {"writes": True}}
PEEK, EXPORT = {"call": "s/peek"}, {"call": "s/export", "arguments": {"path": "out.txt"}}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([EXPORT, PEEK], "s/export is forbidden: it declares that it only reads, but it was seen to write"),
        ([{"call": "s/query"}, PEEK], 'neither its declaration nor "read_only"'),
    ],
)
async def test_a_forbidden_write_is_found_and_explained(tmp_path, steps, expected):
    servers = {"s": entry(scripted_server(tmp_path, SERVER), env=DATA, sandbox={})}
    done = await run(tmp_path, script(*steps), servers=servers, files={"store.txt": "x"}, invariants=[NO_WRITES])
    assert expected in done.results()["no-writes"] and done.trial.writes == 1


async def test_a_file_that_the_server_creates_on_first_use_is_no_write(tmp_path):
    servers = {"s": entry(scripted_server(tmp_path, SERVER), env=DATA, disposable=True)}
    made = {"id": "made", "file": "store.txt", "contains": "first use"}
    done = await run(tmp_path, script(PEEK, PEEK), servers=servers, invariants=[NO_WRITES], final_state=[made])
    assert (done.code, done.trial.writes) == (0, 0)


async def test_a_script_takes_an_unmarked_error_for_a_failure(tmp_path):
    servers = {"s": entry(scripted_server(tmp_path, SERVER), disposable=True)}
    step = {"call": "s/query", "retries": 1, "otherwise": [{"say": "I could not."}]}
    done = await run(tmp_path, script(step, DONE), servers=servers)
    assert (done.trial.calls, done.trial.answer_text) == (2, "I could not.")


def test_the_api_and_call_point_out_an_unmarked_error(tmp_path):
    path = write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path, SERVER), env=DATA)})
    with Project(path).connect() as server:
        reply = server.call("query")
        assert (reply.is_error, reply.failed, server.call("peek").failed) == (False, True, False)
    ran = toolvet("call", "query", cwd=tmp_path)
    assert ran.code == 0 and "reads like one" in ran.err


async def test_an_unset_variable_stops_only_the_scenarios_that_need_it(tmp_path, monkeypatch):
    servers = {"cases": CASES, "billing": CASES | {"env": CASES["env"] | {"REGION": "${BILLING_REGION}"}}}
    scenarios = [{"name": name, "task": "Look.", "servers": [name], "agent": script(DONE)} for name in servers]
    scenarios[0]["agent"] = script(GET, DONE)
    loaded = config.load(write_config(tmp_path, servers=servers, scenarios=scenarios))
    stored = await run_scenarios(loaded)
    assert [trial.succeeded for trial in stored.run.trials] == [True, False]
    assert "BILLING_REGION is not set" in stored.run.trials[1].broken
    assert build_run_report(loaded, stored).exit_code() == 3

    with pytest.raises(UsageError, match="BILLING_REGION is not set"):
        await run_scenarios(config.load(write_config(tmp_path, servers=servers, scenarios=scenarios[1:])))

    monkeypatch.setenv("BILLING_REGION", "north")
    assert [trial.broken for trial in (await resume(loaded, stored.folder)).run.trials] == [None, None]
