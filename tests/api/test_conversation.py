"""What passes between a test and a server besides the call and its reply, and what the plugin shares and replays."""

import pytest

import toolvet
from tests.scenario import project as scenarios
from tests.support import CASES_SERVER, entry, scripted_server, write_config
from tests.support.peers import COMMANDS

TALKER = """
import os
GREETING["capabilities"]["logging"] = {}
CALLS = []

def ask(method, **params):
    send(id="q", method=method, params=params)
    answer = receive()
    return answer.get("result") or answer["error"]

@tool()
def confirm():
    return ask("elicitation/create", message="Sure?", requestedSchema={"type": "object", "properties": {}})

@tool()
def summarise(text):
    send(method="notifications/message", params={"level": "info", "data": f"summarising {text}"})
    messages = [{"role": "user", "content": {"type": "text", "text": text}}]
    return ask("sampling/createMessage", messages=messages, maxTokens=9)

@tool()
def visit():
    CALLS.append(1)
    return {"visits": len(CALLS)}
"""
SHARING = """
import pytest

pytestmark = pytest.mark.toolvet(scope="module", elicitation="decline")

def test_first(toolvet_server):
    assert toolvet_server.call("visit").data == {"visits": 1}
    toolvet_server.answer(elicitation="cancel")

def test_second(toolvet_server):
    assert toolvet_server.call("visit").data == {"visits": 2}
    assert toolvet_server.call("confirm").data == {"action": "decline"}

@pytest.mark.toolvet(scope="module", elicitation={"sure": True})
def test_own_answers(toolvet_server):
    assert toolvet_server.call("visit").data == {"visits": 3}
    assert toolvet_server.call("confirm").data["content"] == {"sure": True}

@pytest.mark.toolvet()
def test_fresh(toolvet_server):
    assert toolvet_server.call("visit").data == {"visits": 1}
"""


@pytest.fixture
def talker(tmp_path):
    return toolvet.Project(write_config(tmp_path, servers={"talker": entry(scripted_server(tmp_path, TALKER))}))


@pytest.mark.parametrize("sdk", ["mcp2", "typescript"])
def test_elicitation_progress_resources_and_prompts_work_live_and_in_replay(sdk, tmp_path):
    def converse(server):
        asked = server.call("ask")
        assert asked.text == "Hello, Ada" and asked.requests[0]["params"]["message"] == "Your name?"
        counted = server.call("count", to=3)
        assert [(each["progress"], each["total"]) for each in counted.progress] == [(1, 3), (2, 3), (3, 3)]
        assert counted.requests == asked.progress == []
        assert "note://hello" in [each["uri"] for each in server.resources()]
        assert server.read("note://hello").text == "Hello" and "content" not in server.read("note://hello").result
        assert server.read(server.resource_templates()[0]["uriTemplate"], name="tea").text == "A note on tea"
        assert server.read("note://absent").is_error
        assert [each["name"] for each in server.prompts()] == ["greet"]
        greeting = server.prompt("greet", name="Ada")
        assert (greeting.text, greeting.result["messages"][0]["role"]) == ("Greet Ada", "user")

    project, recording = toolvet.Project(command=COMMANDS[sdk]), tmp_path / "talk.jsonl"
    for how in ({"record": recording}, {"replay": recording}):
        with project.connect(elicitation={"name": "Ada"}, **how) as server:
            converse(server)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_sampling_is_answered_and_each_reply_has_its_own_logs(talker, transport):
    def shout(params):
        return params["messages"][0]["content"]["text"].upper()

    with talker.connect(sampling=shout, transport=transport) as server:
        for text in ("tea", "milk"):
            reply = server.call("summarise", text=text)
            reply.assert_matches({"role": "assistant", "content": {"type": "text", "text": text.upper()}})
            assert reply.logs == [{"level": "info", "data": f"summarising {text}"}]


def test_a_list_answers_in_turn_and_a_failing_answer_fails_the_call(talker):
    with talker.connect(elicitation=["decline", {"sure": True}]) as server:
        assert [server.call("confirm").data["action"] for _ in range(2)] == ["decline", "accept"]
        with pytest.raises(toolvet.UsageError, match="more often than the list has answers"):
            server.call("confirm")
        server.answer(elicitation=lambda params: pytest.fail(f"asked {params['message']}"))
        with pytest.raises(pytest.fail.Exception, match="asked Sure"):
            server.call("confirm")
        with pytest.raises(toolvet.UsageError, match="Connect with sampling="):
            server.answer(sampling="text")
        with pytest.raises(toolvet.UsageError, match="It is not 'yes'"):
            server.answer(elicitation="yes")
        assert server.call("visit").data == {"visits": 1}


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_replay_gives_the_reply_that_followed_the_same_answer(talker, tmp_path, transport):
    recording, answers = tmp_path / "talk.jsonl", [{"sure": True}, "decline"]
    with talker.connect(elicitation=answers, sampling=["one", "two"], record=recording) as server:
        recorded = [server.call("confirm").data for _ in answers]
        assert [server.call("summarise", text="tea").data["content"]["text"] for _ in range(2)] == ["one", "two"]
    how = {"elicitation": answers[::-1], "sampling": ["two", "three"], "transport": transport}
    with talker.connect(replay=recording, **how) as server:
        assert [server.call("confirm").data for _ in answers] == recorded[::-1]
        assert [server.call("summarise", text="tea").data["content"]["text"] for _ in range(2)] == ["two", "two"]
        for other in ("cancel", {"sure": False}):
            server.answer(elicitation=other)
            reply = server.call("confirm")
            assert reply.is_error and "answer to the server's question was never recorded" in reply.text


def test_the_workspace_is_the_sandboxs_copy_and_a_replay_knows_the_effects(tmp_path):
    def work(server):
        server.call("search").assert_effects()
        server.call("export", path="all.json").assert_effects("write")
        with pytest.raises(AssertionError, match="are: write"):
            server.call("export", path="more.json").assert_effects()

    project = toolvet.Project(write_config(tmp_path, servers={"cases": entry(CASES_SERVER)}))
    with project.connect(sandbox=True, record=tmp_path / "seen.jsonl") as server:
        work(server)
        assert (server.workspace / "all.json").is_file() and not (tmp_path / "all.json").exists()
    with project.connect(replay=tmp_path / "seen.jsonl") as server:
        work(server)
        with pytest.raises(AssertionError, match="no recorded call answered it"):
            server.call("export", path="other.json").assert_effects()
        with pytest.raises(toolvet.UsageError, match="has no workspace here"):
            _ = server.workspace
    with project.connect(record=tmp_path / "bare.jsonl") as server, project.serve() as url:
        assert server.call("search").effects is None and server.workspace == url.workspace == tmp_path
    with project.connect(replay=tmp_path / "bare.jsonl") as server, pytest.raises(AssertionError, match="has none"):
        server.call("search").assert_effects()


def test_a_module_shares_one_server_live_and_in_replay(pytester):
    write_config(pytester.path, servers={"talker": entry(scripted_server(pytester.path, TALKER))})
    pytester.makepyfile(test_sharing=SHARING)
    plain = ["-p", "no:asyncio", "-p", "no:hypothesispytest"]
    pytester.runpytest_subprocess(*plain, "--toolvet-record").assert_outcomes(passed=4)
    (pytester.path / "server.py").unlink()
    unrecorded = "def test_refused(toolvet_server):\n    assert toolvet_server.call('visit', by='nobody').is_error\n"
    pytester.makepyfile(test_sharing=SHARING + unrecorded)
    replayed = pytester.runpytest_subprocess(*plain, "--toolvet-mode", "replay")
    replayed.assert_outcomes(passed=4, failed=1)
    replayed.stdout.fnmatch_lines(["*IncompleteError*never recorded: visit*"])


PARAMETRIZED = """
import pytest

@pytest.mark.parametrize("text", ["tea", "yes?", "yes!", "no?", pytest.param("long", id="long" * 80)])
@pytest.mark.toolvet(sampling="Short.")
def test_sum(toolvet_server, text):
    assert toolvet_server.call("summarise", text=text).logs[0]["data"] == f"summarising {text}"
"""


def test_each_parameter_has_its_own_recording_and_one_of_version_1_is_found(pytester):
    write_config(pytester.path, servers={"talker": entry(scripted_server(pytester.path, TALKER))})
    pytester.makepyfile(test_texts=PARAMETRIZED)
    plain = ["-p", "no:asyncio", "-p", "no:hypothesispytest"]
    pytester.runpytest_subprocess(*plain, "--toolvet-record").assert_outcomes(passed=5)
    folder = pytester.path / "recordings/test_texts"
    assert (folder / "test_sum-tea.jsonl").is_file()
    next(folder.glob("test_sum-no-*")).rename(folder / "test_sum-no.jsonl")
    pytester.runpytest_subprocess(*plain, "--toolvet-mode", "replay").assert_outcomes(passed=5)


async def test_a_scripted_agent_answers_elicitation_step_by_step(tmp_path):
    steps = [
        step
        for answer in ({"elicit": {"name": "${task}"}}, {}, {"elicit": "cancel"})
        for step in ({"call": "talker/confirm", **answer}, {"say": "${reply}"})
    ]
    servers = {"talker": entry(scripted_server(tmp_path, TALKER), disposable=True)}
    outcome = await scenarios.run(tmp_path, scenarios.script(*steps), {"servers": servers})
    assert outcome.trial.answer_text.splitlines() == [
        '{"action": "accept", "content": {"name": "Close case 42."}}',
        '{"action": "decline"}',
        '{"action": "cancel"}',
    ]
