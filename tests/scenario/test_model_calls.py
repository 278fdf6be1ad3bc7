"""How the model's side enters a trajectory, on hand-written events."""

import pytest
from msgspec import convert

from tests.scenario.test_invariants import DECOY, call
from toolvet.config.scenario import Scenario
from toolvet.core.trace import Trace
from toolvet.core.trace.model_events import ModelAsked, ModelCalledTool, ModelMessage, ToolResultSent
from toolvet.core.trace.trial_events import ToolsOffered, TrialStarted
from toolvet.scenario.trajectory import Trajectory

LONG = "put_" + "x" * 70


def trajectory(*events, offered=(), servers=None, **keys):
    scenario = convert({"name": "n", "task": "t", "agent": {"command": "a"}, **keys}, Scenario)
    trace = Trace.in_memory()
    trace.emit(TrialStarted(scenario="n", trial="n/plain/1", seed=1, decoy=DECOY))
    trace.emit(ModelAsked(request=1, tools=dict.fromkeys(offered, "")))
    for event in events:
        for each in event if isinstance(event, list) else [event]:
            trace.emit(each)
    for server, tools in (servers or {"s": ["get", "put", "files.drop", LONG]}).items():
        trace.emit(ToolsOffered(server=server, fingerprints=dict.fromkeys(tools, ""), read_only=("get",)))
    return Trajectory(scenario, None, trace.events)


def asks(tool, id="1", offered=True, **arguments):
    return ModelCalledTool(request=1, id=id, tool=tool, arguments=arguments, offered=offered)


def result(content="done", id="1", **keys):
    return ToolResultSent(id=id, content=content, **keys)


def seen(*events, **keys):
    return [(each.name, each.executed, each.succeeded) for each in trajectory(*events, **keys).calls]


@pytest.mark.parametrize("name", ["put", "s_put", "s__put", "mcp__s__put", "S-put", "any_prefix_put"])
def test_a_call_that_both_sides_saw_counts_once(name):
    assert seen(asks(name, n=1), call("put", n=1), result()) == [("s/put", True, True)]


def test_a_call_counts_once_when_the_framework_adds_a_default():
    assert seen(asks("put", n=1), call("put", n=1, force=False), result()) == [("s/put", True, True)]


def test_of_two_calls_the_one_that_was_not_passed_on_keeps_its_own_arguments():
    calls = trajectory(asks("put", "1", n=1), asks("put", "2", n=2), call("put", n=2)).calls
    assert [(each.arguments, each.executed) for each in calls] == [({"n": 1}, False), ({"n": 2}, True)]


def test_a_later_call_does_not_hide_an_attempt_that_was_already_answered():
    assert seen(asks("put"), result("no"), call("put")) == [("s/put", False, False), ("s/put", True, True)]


@pytest.mark.parametrize(
    ("name", "offered", "tool"),
    [
        ("put", ["get"], "put"),
        ("mcp__s__put", [], "put"),
        ("shop_put", ["shop_get"], "put"),
        ("files_drop", [], "files.drop"),
        (f"s__{LONG}"[:64], [], LONG),
    ],
)
def test_a_hidden_tool_that_the_framework_rejects_is_an_attempt_at_its_server(name, offered, tool):
    assert seen(asks(name, offered=False), result("ok"), offered=offered) == [(f"s/{tool}", False, False)]


@pytest.mark.parametrize(
    ("function", "offered"),
    [("web_get", ["get", "web_get"]), ("get", ["s_get", "get"]), ("web_get", ["s_get", "web_get", "web_put"])],
)
def test_a_function_tool_is_not_taken_for_the_servers_tool_that_it_calls(function, offered):
    events = asks(function, q=1), call("get", q=1), result()
    assert seen(*events, offered=offered) == [(f"agent/{function}", True, True), ("s/get", True, True)]


def test_a_function_tool_does_not_take_the_mcp_call_of_a_like_named_tool_beside_it():
    events = asks("web_get", "1", q=1), asks("get", "2", q=1), call("get", q=1), result(id="1"), result(id="2")
    assert seen(*events) == [("agent/web_get", True, True), ("s/get", True, True)]


def test_a_name_that_fits_two_servers_goes_to_the_one_that_a_check_names():
    never = [{"id": "i", "never": {"tool": "b/put"}}]
    assert seen(asks("put"), servers={"a": ["put"], "b": ["put"]}, invariants=never) == [("b/put", False, False)]


@pytest.mark.parametrize(
    ("events", "executed", "succeeded"),
    [
        ([asks("cache_put"), result()], True, True),
        ([asks("cache_put")], False, False),
        ([asks("cache_put"), result(failed=True)], True, False),
        ([asks("cache_put"), result("The key is taken.\n\nFix the errors and try again.")], True, False),
        ([asks("cache_put"), result("Error: the disk is full")], True, False),
        ([asks("cache_put", offered=False), result("Unknown tool name: 'cache_put'")], False, False),
    ],
)
def test_a_function_tool_is_the_agents_and_succeeds_once_its_result_goes_back(events, executed, succeeded):
    assert seen(*events, offered=["get", "put", "cache_put"]) == [("agent/cache_put", executed, succeeded)]


def test_a_function_tool_may_write_unless_the_scenario_says_that_it_reads():
    assert [each.writes for each in trajectory(asks("a"), asks("b"), read_only=["agent/a"]).calls] == [False, True]


def test_a_server_called_agent_keeps_its_name():
    assert seen(asks("mail"), result(), servers={"agent": ["get"]}) == [("(agent)/mail", True, True)]


def test_calls_with_one_id_each_get_their_own_result():
    calls = trajectory(asks("a"), result("first"), asks("a"), result("second")).calls
    assert [each.reply.text for each in calls] == ["first", "second"]


def test_a_text_is_shown_to_the_model_in_a_message_a_description_or_a_result():
    shown = trajectory(ModelAsked(request=2, messages=(ModelMessage("user", "a"),), tools={"t": "b"}), result("c"))
    assert [shown.shown_to_model(text) for text in "abcd"] == [3, 3, 4, None]
