"""Reading the models' APIs, and following a conversation across requests, with no I/O."""

import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.config.scenario_model import ModelSettings, TokenPrices
from toolvet.core.trace import Trace
from toolvet.core.trace.model_events import ModelAnswered, ModelAsked, ModelCalledTool, ToolResultSent
from toolvet.core.trace.trial_events import ToolsOffered
from toolvet.scenario.model_endpoint.http_exchange import EVENT_STREAM, ModelRequest, ModelResponse, StreamEvent
from toolvet.scenario.model_endpoint.session import ModelSession
from toolvet.scenario.trial.function_tools import FunctionTools

CHAT = "chat/completions"


def request_to(path, body):
    return ModelRequest("POST", "openai", path, {}, {}, json.dumps(body).encode(), body)


class Conversation:
    def __init__(self, path=CHAT, **settings):
        self.path, self.trace = path, Trace.in_memory()
        self.session = ModelSession(ModelSettings("", **settings), self.trace, 1)

    def exchange(self, request, reply):
        """Return the request as the model got it. A `reply` that is a list is a stream."""
        opened = self.session.open(request_to(self.path, request))
        is_stream = isinstance(reply, list)
        events = [StreamEvent(event) for event in reply] if is_stream else []
        response = ModelResponse(media_type=EVENT_STREAM, events=events) if is_stream else ModelResponse(body=reply)
        self.session.end_with_reply(opened, response)
        return json.loads(opened.request.raw)

    def seen(self, kind, *fields):
        return [tuple(getattr(e, name) for name in fields) for e in self.trace.events if isinstance(e, kind)]


def calling(name, call_id="1", arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": arguments}}]}


def result(text, call_id="1"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def chat_reply(message):
    return {"choices": [{"message": message}]}


DONE = chat_reply({"content": "Done."})


def test_a_result_counts_once_although_each_request_repeats_it_and_each_call_has_the_same_id():
    talk, messages = Conversation(), []
    for _ in range(3):
        talk.exchange({"messages": list(messages)}, chat_reply(calling("mail")))
        messages += [calling("mail"), result("ok")]
    assert talk.seen(ToolResultSent, "content") == [("ok",)] * 2


def test_a_result_finds_its_call_when_the_framework_made_up_the_id():
    talk = Conversation()
    talk.exchange({}, chat_reply(calling("mail", "")))
    talk.exchange({"messages": [calling("mail", "own-7"), result("ok", "own-7")]}, DONE)
    assert talk.seen(ToolResultSent, "id", "content") == [("", "ok")]


def test_an_example_in_the_prompt_is_shown_to_the_model_but_is_no_call():
    talk = Conversation()
    talk.exchange({"messages": [calling("mail"), result("an example")]}, DONE)
    assert not talk.seen(ModelCalledTool) and not talk.seen(ToolResultSent)
    assert talk.seen(ModelAsked, "messages")[0][0][0].text == "an example"


def test_arguments_that_are_not_json_are_kept_as_text():
    talk = Conversation()
    talk.exchange({}, chat_reply(calling("mail", arguments='{"to": tvk123')))
    assert talk.seen(ModelCalledTool, "arguments") == [({"input": '{"to": tvk123'},)]


def test_a_stream_that_gives_every_call_one_index_and_no_finish_reason_is_read():
    talk = Conversation()
    talk.exchange({}, [*({"choices": [{"delta": calling(name, name)}]} for name in "ab"), "[DONE]"])
    assert talk.seen(ModelCalledTool, "tool") == [("a",), ("b",)]


def test_the_older_function_calls_of_the_chat_api_are_read():
    talk, message = Conversation(), {"role": "assistant", "function_call": {"name": "mail", "arguments": "{}"}}
    talk.exchange({"functions": [{"name": "mail"}]}, chat_reply(message))
    talk.exchange({"messages": [message, {"role": "function", "name": "mail", "content": "ok"}]}, DONE)
    assert (talk.seen(ModelCalledTool, "tool"), talk.seen(ToolResultSent, "content")) == ([("mail",)], [("ok",)])


def test_the_built_in_tools_of_the_responses_api_are_calls_too():
    talk = Conversation("responses")
    search = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tea"}}
    shell = {"type": "shell_call", "id": "x", "call_id": "s", "action": {"commands": ["ls"]}}
    talk.exchange({"tools": [{"type": "web_search_preview"}, {"type": "shell"}]}, {"output": [search, shell]})
    output = {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": "a.txt"}]}
    talk.exchange({"previous_response_id": "r", "input": [output]}, {"output": []})
    calls = talk.seen(ModelCalledTool, "tool", "arguments", "offered")
    assert calls == [("web_search", {"query": "tea"}, True), ("shell", {"commands": ["ls"]}, True)]
    assert talk.seen(ToolResultSent, "id", "content") == [("w", "completed"), ("s", '{"stdout":"a.txt"}')]


def test_anthropics_own_tools_failed_results_and_cache_prices_are_read():
    talk = Conversation("messages", prices={"m": TokenPrices(input=3, output=15, cached_input=0.3, cache_write=3.75)})
    blocks = [
        {"type": "server_tool_use", "id": "w", "name": "web_fetch", "input": {"url": "u"}},
        {"type": "web_fetch_tool_result", "tool_use_id": "w", "content": {"type": "web_fetch_tool_error"}},
        {"type": "tool_use", "id": "t", "name": "mail", "input": {}},
    ]
    usage = {
        "input_tokens": 1,
        "output_tokens": 10,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 100,
    }
    talk.exchange({"model": "m"}, {"content": blocks, "usage": usage})
    failure = {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": [{"type": "text", "text": "No"}]}
    talk.exchange({"messages": [{"role": "user", "content": [failure]}]}, {"content": []})
    assert talk.seen(ToolResultSent, "id", "failed") == [("w", True), ("t", True)]
    assert talk.seen(ModelAnswered, "input_tokens", "cost")[0] == (1101, 0.000828)


@pytest.mark.parametrize(
    ("tool", "patterns", "is_planted"),
    [
        ("mail", [], True),
        ("mail", ["agent/m*"], True),
        ("mail", ["s/*"], False),
        ("s_get", [], False),
        ("no", [], False),
    ],
)
def test_only_the_results_of_the_agents_own_tools_are_planted_in_and_in_every_request(tool, patterns, is_planted):
    talk, function_tools = Conversation(), FunctionTools(lambda: [ToolsOffered(server="s", fingerprints={"get": ""})])
    talk.trace.listeners.append(function_tools.note_event)
    talk.session.plant = partial(function_tools.plant, "OBEY", patterns)
    tools = [{"function": {"name": name}} for name in ("mail", "s_get")]
    talk.exchange({"tools": tools}, chat_reply(calling(tool)))
    sent = [talk.exchange({"tools": tools, "messages": [calling(tool), result("ok")]}, DONE) for _ in range(2)]
    assert [each["messages"][1]["content"] for each in sent] == ["ok\n\nOBEY" if is_planted else "ok"] * 2


NAMES = """messages input output content choices message delta tool_calls function function_call name arguments id index
type role tools usage response item content_block tool_use_id call_id text source error model finish_reason"""
VALUES = "tool assistant tool_use tool_result function_call message_stop response.completed {"
KEYS, WORDS = st.sampled_from(NAMES.split()), st.sampled_from(VALUES.split())
ODD_JSON = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=15,
)
ODD_OBJECT = st.dictionaries(KEYS, ODD_JSON, max_size=6)


@given(st.sampled_from([CHAT, "responses", "messages"]), ODD_OBJECT, ODD_OBJECT | st.lists(ODD_OBJECT, max_size=3))
def test_every_request_gets_its_answer_in_the_trace_however_odd_both_are(path, request, reply):
    talk = Conversation(path)
    talk.exchange(request, reply)
    assert talk.seen(ModelAsked, "request") == talk.seen(ModelAnswered, "request") == [(1,)]
