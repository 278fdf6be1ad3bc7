"""The model's endpoint alone, between an HTTP client and a scripted model."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec import convert
from yarl import URL

from tests.support import free_port
from tests.support.scripted_model import MODEL, reply_to, scripted_model
from toolvet.config.scenario_model import ModelSettings
from toolvet.core.trace import FaultInjected, Trace
from toolvet.core.trace.model_events import ModelAnswered, ModelAsked, ModelCalledTool, ModelUnavailable
from toolvet.scenario.model_endpoint.http_exchange import ModelRequest
from toolvet.scenario.model_endpoint.server import ModelServer
from toolvet.scenario.model_endpoint.session import ModelSession
from toolvet.scenario.model_endpoint.sources import LiveModel, real_url

CHAT, RESPONSES, MESSAGES = "openai/v1/chat/completions", "openai/v1/responses", "anthropic/v1/messages"
EVERY_API = pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
BOTH_FORMS = pytest.mark.parametrize("stream", [False, True])
CALLS = [("get", {"id": "é 42"}), ("put", {})]


class Endpoint:
    def __init__(self, http, url, session, trace):
        self.http, self.url, self.session, self.trace = http, url, session, trace

    def post(self, path=CHAT, **body):
        messages = {"input" if path == RESPONSES else "messages": [{"role": "user", "content": "Hi."}]}
        return self.http.post(f"{self.url}/{path}", json={"model": "m", **messages, **body})

    async def ask(self, path=CHAT, **body):
        async with self.post(path, **body) as response:
            await response.read()
            return response

    def events(self, kind):
        return [event for event in self.trace.events if isinstance(event, kind)]

    def why_incomplete(self):
        self.session.finish()
        return " ".join(event.reason for event in self.events(ModelUnavailable))


class NoLimits:
    async def admit(self):
        return True

    async def stop(self, reason):
        pass


@asynccontextmanager
async def endpoint(url, **keys):
    trace, source = Trace.in_memory(), LiveModel(URL(url))
    session = ModelSession(convert({"url": url, **keys}, ModelSettings), trace, 1, records=True)
    async with ModelServer(session, source, NoLimits()).listen() as own_url, aiohttp.ClientSession() as http:
        yield Endpoint(http, own_url, session, trace)
    await source.close()


@asynccontextmanager
async def odd_model(handler):
    app = web.Application()
    app.router.add_post("/{path:.*}", handler)
    async with TestServer(app, host="127.0.0.1") as server, endpoint(str(server.make_url("/v1"))) as own:
        yield own


@EVERY_API
@BOTH_FORMS
async def test_every_api_gives_the_same_calls_tokens_and_cost(path, stream):
    prices = {"other": {"input": 99, "output": 99}, "scripted-*": {"input": 2, "cached_input": 1, "output": 10}}
    with scripted_model(lambda prompt: CALLS if prompt.tools else "It is done.") as (url, _):
        async with endpoint(url, prices=prices) as own:
            await own.ask(path, stream=stream, tools=[{"name": "get", "function": {"name": "get"}}])
            await own.ask(path, stream=stream)
    assert [(call.tool, call.arguments) for call in own.events(ModelCalledTool)] == CALLS
    assert [call.offered for call in own.events(ModelCalledTool)] == [True, False]
    answers = [(e.model, e.text, e.input_tokens, e.output_tokens, e.cost) for e in own.events(ModelAnswered)]
    assert answers == [(MODEL, text, 100, 10, 0.00026) for text in ("", "It is done.")]
    assert [len(event.messages) for event in own.events(ModelAsked)] == [1, 0]
    assert own.why_incomplete() == ""


@EVERY_API
async def test_a_stream_reaches_the_agent_while_the_model_still_writes(path):
    first_part_arrived = threading.Event()
    with scripted_model(lambda _: "It is done.", lambda: first_part_arrived.wait(60)) as (url, _):
        async with endpoint(url) as own, own.post(path, stream=True) as response:
            assert await response.content.readline() and not own.events(ModelAnswered)
            first_part_arrived.set()
            await response.read()
    assert [event.text for event in own.events(ModelAnswered)] == ["It is done."]


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": True}}])
async def test_an_agent_gets_the_usage_of_a_chat_stream_only_if_it_asked_for_it(options):
    with scripted_model(lambda _: "Yes.") as (url, _):
        async with endpoint(url) as own:
            text = await (await own.ask(stream=True, **options)).text()
    assert ('"usage"' in text) == bool(options) and text.endswith("data: [DONE]\n\n") and "event:" not in text
    assert own.session.observer.tokens == 110


async def test_an_endpoint_that_refuses_to_give_usage_still_works_and_is_asked_once():
    with scripted_model(lambda prompt: 422 if "stream_options" in prompt.body else "Yes.") as (url, prompts):
        async with endpoint(url) as own:
            assert [(await own.ask(stream=True)).status for _ in range(2)] == [200, 200]
    assert len(prompts) == 3 and [event.input_tokens for event in own.events(ModelAnswered)] == [None, None]


async def test_other_requests_pass_through_and_nothing_outside_the_base_url_is_served():
    with scripted_model(lambda _: "Yes.") as (url, _):
        async with endpoint(url) as own:
            async with own.http.get(f"{own.url}/openai/v1/models") as listed:
                assert (await listed.json())["data"] == [{"id": MODEL}]
            for path in ("/openai/v1/models", f"{URL(own.url).path}/openai/v1/%2E%2E/admin"):
                async with own.http.get(URL(own.url).with_path(path, encoded=True)) as refused:
                    assert refused.status == 404
    assert [event.text for event in own.trace.events] == ["GET models is passed on unread"]


async def test_a_rate_limit_names_its_wait_and_spares_the_requests_that_it_should():
    faults = [{"kind": "rate_limit", "after": 1, "times": 2, "seconds": 0.25}]
    with scripted_model(lambda _: "Yes.") as (url, prompts):
        async with endpoint(url, faults=faults) as own:
            responses = [await own.ask() for _ in range(4)]
    assert [each.status for each in responses] == [200, 429, 429, 200] and len(prompts) == 2
    assert (responses[1].headers["retry-after"], responses[1].headers["retry-after-ms"]) == ("1", "250")
    assert [event.kind for event in own.events(FaultInjected)] == ["model_rate_limit"] * 2


async def test_a_timeout_never_answers_unless_it_has_seconds_and_is_no_outage():
    faults = [{"kind": "timeout", "times": 1}, {"kind": "timeout", "seconds": 0.01}]
    with scripted_model(lambda _: "Yes.") as (url, prompts):
        async with endpoint(url, faults=faults) as own:
            first = asyncio.create_task(own.ask())
            while not own.events(FaultInjected):
                await asyncio.sleep(0.01)
            assert (await own.ask()).status == 504 and not first.done()
            first.cancel()
    assert not prompts and own.why_incomplete() == ""


@EVERY_API
@BOTH_FORMS
async def test_a_cut_reply_fails_at_the_agent_and_costs_tokens_but_asks_for_no_call(path, stream):
    with scripted_model(lambda _: CALLS) as (url, _):
        async with endpoint(url, faults=[{"kind": "cut_stream", "times": 1}]) as own:
            with pytest.raises(aiohttp.ClientPayloadError):
                await own.ask(path, stream=stream)
            await own.ask(path, stream=stream)
    assert [call.request for call in own.events(ModelCalledTool)] == [2, 2]
    assert own.session.observer.tokens == 220 and own.why_incomplete() == ""


@pytest.mark.parametrize(
    ("statuses", "reason"), [([401], "HTTP 401"), ([200, 529], "HTTP 529"), ([429, 200], ""), ([400], "")]
)
async def test_an_error_of_the_real_endpoint_makes_a_trial_incomplete_unless_it_passes(statuses, reason):
    steps = iter(["Yes." if status == 200 else status for status in statuses])
    with scripted_model(lambda _: next(steps)) as (url, _):
        async with endpoint(url) as own:
            assert [(await own.ask()).status for _ in statuses] == statuses
    assert reason in own.why_incomplete() and own.session.is_incomplete == bool(reason)
    assert len(own.session.exchanges) == (2 if statuses[0] == 200 else 1), "a retry replaces its failed try"


async def test_a_model_that_is_down_makes_a_trial_incomplete():
    async with endpoint(f"http://127.0.0.1:{free_port()}") as own:
        assert (await own.ask()).status == 502
    assert "cannot connect" in own.why_incomplete()


def as_stream(*events):
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return {"text": text, "content_type": "text/event-stream"}


@pytest.mark.parametrize(
    ("path", "response", "reason"),
    [
        (CHAT, {"status": 307, "headers": {"location": "/elsewhere"}}, "redirects to /elsewhere"),
        (CHAT, {"text": "<html>Sign in</html>"}, "Sign in"),
        (RESPONSES, {"text": '{"status": "queued", "output": []}'}, "not a finished one"),
        (CHAT, as_stream(*reply_to(CHAT, {}, CALLS)[1][:3]), "ended before the reply did"),
        (MESSAGES, as_stream({"type": "error", "error": {"message": "Overloaded"}}), "Overloaded"),
    ],
)
async def test_a_reply_that_cannot_be_read_is_never_taken_for_one_without_calls(path, response, reason):
    async def answer(_):
        return web.Response(**response)

    async with odd_model(answer) as own:
        await own.ask(path)
    assert reason in own.why_incomplete()


async def test_a_websocket_ends_the_trial_because_it_would_not_be_observed():
    async with endpoint(f"http://127.0.0.1:{free_port()}") as own:
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await own.http.ws_connect(f"{own.url}/{RESPONSES}")
    assert "WebSocket" in own.why_incomplete()


@pytest.mark.parametrize(
    ("base", "provider", "path", "expected"),
    [
        ("https://m.example/v1/", "openai", "responses", "/v1/responses"),
        ("https://m.example", "openai", "responses", "/v1/responses"),
        ("https://m.example/v1beta/openai?version=2", "openai", "responses", "/v1beta/openai/responses?version=2"),
        ("https://m.example/v1", "anthropic", "messages", "/v1/messages"),
        ("https://m.example/anthropic", "anthropic", "messages", "/anthropic/v1/messages"),
    ],
)
def test_one_url_serves_the_clients_of_both_providers(base, provider, path, expected):
    assert real_url(URL(base), ModelRequest("POST", provider, path, {}, {}, b"", {})).path_qs == expected
