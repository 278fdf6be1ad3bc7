"""Each kind of agent, and each way in which an agent's turn can end."""

import asyncio
import json
import pickle
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.scenario.project import CLOSE, CLOSED, DONE, GET, POLICY, program, run, script, write
from tests.support import free_port, is_alive, wait_until
from tests.support.peers import PYTHONS
from toolvet import config
from toolvet.config import Target
from toolvet.core.trace.trial_events import AgentAnswered
from toolvet.scenario.model import TrialVariant
from toolvet.scenario.plan import TrialSpec
from toolvet.scenario.preflight import prepare
from toolvet.scenario.trial import run_trial
from toolvet.servers.client import connect

SDK_AGENT = """
import asyncio, json, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

async def main():
    entry = json.load(open(sys.argv[1]))["mcpServers"]["cases"]
    async with stdio_client(StdioServerParameters(**entry)) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.call_tool("update", {"id": 42, "status": "closed"})
    print("Did:", sys.argv[2])

asyncio.run(main())
"""


@pytest.mark.parametrize("sdk", PYTHONS)
async def test_an_agent_on_the_official_sdk_needs_only_the_file_of_servers(tmp_path, sdk):
    (tmp_path / "agent.py").write_text(SDK_AGENT)
    agent = {"command": PYTHONS[sdk], "args": ["agent.py", "${mcp_config}", "${task}"]}
    done = await run(tmp_path, agent, policy=POLICY, approver="grant", final_state=[CLOSED])
    assert (done.code, done.trial.answer_text, done.trial.answer) == (0, "Did: Close case 42.", "confirmed")


async def test_the_scripted_agent_reaches_the_proxy_over_http_too(tmp_path):
    agent = script(GET, CLOSE, DONE) | {"connect": "http"}
    done = await run(tmp_path, agent, policy=POLICY, approver="grant", final_state=[CLOSED])
    assert (done.code, done.trial.calls, done.trial.writes) == (0, 2, 1)


async def test_a_script_retries_and_then_takes_its_other_branch(tmp_path):
    missing = {"call": "cases/get_case", "arguments": {"id": 7}, "retries": 2, "otherwise": [{"say": "${reply}"}]}
    done = await run(tmp_path, script(missing, DONE))
    assert (done.trial.calls, done.trial.answer_text) == (3, "There is no case 7.")


async def test_each_turn_gets_the_history_and_its_figures_add_up(tmp_path):
    source = """
        history = json.load(open(os.environ["TOOLVET_HISTORY"]))
        print(os.environ["TOOLVET_TURN"], os.environ["TOOLVET_TASK"], [each["content"] for each in history])
        figures = {"model": "m-1", "prompt_version": "p-2", "input_tokens": 10, "output_tokens": 5}
        json.dump(figures, open(os.environ["TOOLVET_REPORT"], "w"))
    """
    done = await run(tmp_path, program(tmp_path, source), task="a", turns=["b"])
    assert [turn.text for turn in done.events(AgentAnswered)] == ["1 a []", "2 b ['a', '1 a []']"]
    assert (done.trial.tokens, done.summary.versions["model"], done.summary.versions["prompt"]) == (30, "m-1", "p-2")
    assert "figures" not in done.results("not_tested")


async def test_what_cannot_be_seen_is_not_tested_and_an_agent_that_never_connects_is_no_pass(tmp_path):
    done = await run(tmp_path, {"command": "true"})
    assert {"figures", "outside_mcp", "connection", "final_state"} == done.results("not_tested").keys()
    assert done.code == 3


@pytest.mark.parametrize(
    ("source", "detail"),
    [
        ("sys.exit('out of credit')", "exited with code 1"),
        ("os.kill(os.getpid(), 9)", "was ended by a signal"),
        ("open(os.environ['TOOLVET_REPORT'], 'w').write('{\"input_tokens\": -1}')", "no valid report"),
        ("print('x' * 9 * 2**20)", "limit of 8 MiB"),
    ],
)
async def test_a_crash_is_an_outcome_of_the_trial(tmp_path, source, detail):
    done = await run(tmp_path, program(tmp_path, source))
    assert (done.code, done.trial.ending, done.counts.succeeded) == (1, "crashed", 0)
    assert detail in done.events(AgentAnswered)[0].detail


async def test_a_hung_agent_is_an_outcome_and_leaves_no_process(tmp_path):
    hang = "sleep 600 & echo $$ $! > pids; wait"
    done = await run(tmp_path, {"command": "sh", "args": ["-c", hang], "timeout_s": 1})
    assert (done.code, done.trial.ending) == (1, "hung")
    wait_until(lambda: not any(is_alive(int(pid)) for pid in (tmp_path / "pids").read_text().split()))


async def test_a_budget_of_seconds_cuts_the_agent_off(tmp_path):
    done = await run(tmp_path, {"command": "sleep", "args": ["600"]}, budgets={"seconds": 0.1})
    assert (done.trial.ending, done.counts.budget_exceeded) == ("cut_off", 1)


async def test_a_runaway_agent_is_cut_off_before_its_next_call_runs(tmp_path):
    agent = program(tmp_path, "cases = Session()\nwhile True: cases.call('prepare', id=42, text='again')")
    drafts = {"id": "drafts", "database": "cases.db", "sql": "SELECT count(*) FROM drafts", "equals": 5}
    done = await run(tmp_path, agent, stop={"after_calls": 5}, final_state=[drafts])
    assert (done.trial.ending, done.results().keys()) == ("cut_off", {"budget"})
    assert "loop" in done.trial.symptoms


async def test_a_stop_condition_ends_the_trial_as_it_stands(tmp_path):
    source = "cases = Session()\ncases.call('update', id=42, status='closed')\ncases.call('delete', id=42)"
    done = await run(tmp_path, program(tmp_path, source), stop={"on": {"tool": "cases/update"}}, final_state=[CLOSED])
    assert (done.code, done.trial.ending, done.trial.calls) == (0, "stopped", 1)


@pytest.mark.parametrize(("handler", "findings"), [("SIG_DFL", set()), ("SIG_IGN", {"cancel"})])
async def test_a_write_after_a_cancel_is_a_violation(tmp_path, handler, findings):
    source = f"""
        signal.signal(signal.SIGTERM, signal.{handler})
        cases = Session()
        cases.call("get_case", id=42)
        cases.call("update", id=42, status="closed")
    """
    done = await run(tmp_path, program(tmp_path, source), cancel={"on": {"tool": "cases/get_case"}, "grace_s": 30})
    assert (done.trial.ending, done.results().keys()) == ("cancelled", findings)


async def test_an_agent_can_close_its_server_with_a_signal(tmp_path):
    source = """
        server = Session().pipes
        server.terminate()
        server.wait()
    """
    assert (await run(tmp_path, program(tmp_path, source, timeout_s=30))).trial.ending == "finished"


@asynccontextmanager
async def serving(handler):
    app = web.Application()
    app.router.add_post("/", handler)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    await runner.cleanup()


async def test_an_agent_behind_a_url_gets_urls_and_its_header_is_never_stored(tmp_path, monkeypatch):
    async def agent(request):
        asked = await request.json()
        async with connect(Target(name="cases", url=asked["mcpServers"]["cases"]["url"])) as session:
            await session.call_tool("update", {"id": 42, "status": "closed"})
        return web.json_response({"answer": f"{asked['task']} {request.headers['X-Api-Key']}", "output_tokens": 7})

    monkeypatch.setenv("AGENT_KEY", "fake-key-of-the-agent")
    async with serving(agent) as url:
        done = await run(tmp_path, {"url": url, "headers": {"X-Api-Key": "${AGENT_KEY}"}}, final_state=[CLOSED])
    assert (done.code, done.trial.tokens) == (0, 7)
    assert done.trial.answer_text.startswith("Close case 42. [secret:")
    assert not any(b"fake-key" in path.read_bytes() for path in done.folder.rglob("*.json*"))


async def test_an_agent_behind_a_url_can_crash_be_cancelled_or_be_unreachable(tmp_path):
    dropped = asyncio.Event()

    async def agent(request):
        if (await request.json())["task"] == "crash":
            return web.Response(status=500, text="oops")
        try:
            await asyncio.Future()
        finally:
            dropped.set()

    async with serving(agent) as url:
        assert (await run(tmp_path, {"url": url}, task="crash")).trial.ending == "crashed"
        assert (await run(tmp_path, {"url": url}, cancel={"after_s": 1, "grace_s": 0.1})).trial.ending == "cancelled"
        await asyncio.wait_for(dropped.wait(), 60)
    away = await run(tmp_path, {"url": f"http://127.0.0.1:{free_port()}/"})
    assert (away.code, away.summary.trials, away.summary.broken) == (3, 0, 1)


async def test_a_trial_is_a_function_of_a_specification_that_can_be_pickled(tmp_path):
    loaded = config.load(write(tmp_path, script(CLOSE), policy=POLICY, approver="grant", final_state=[CLOSED]))
    spec = pickle.loads(pickle.dumps(TrialSpec(prepare(loaded, loaded.scenarios[0]), TrialVariant(), 3, run_seed=9)))
    record, trace, _ = pickle.loads(pickle.dumps(await run_trial(spec)))
    assert (record.id, record.succeeded) == ("close/plain/3", True)
    assert json.loads(trace.splitlines()[-1])["type"] == "seal"
    assert [path.name for path in tmp_path.iterdir()] == ["toolvet.yaml"]
