"""The chat client, against an endpoint on loopback that refuses parameters and limits requests."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from toolvet.agents.chat import MAX_RETRIES, ChatClient
from toolvet.core.errors import IncompleteError


@asynccontextmanager
async def chat_with(refuse):
    """Yield a client, its requests and its waits. `refuse` takes the requests so far, and gives a response or None."""
    requests, waits = [], []

    async def handle(request):
        requests.append(await request.json())
        refusal = refuse(requests)
        return web.json_response({"choices": [{"message": {"content": "tea"}}]}) if refusal is None else refusal

    async def sleep(seconds):
        waits.append(seconds)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle)
    async with TestServer(app) as server:
        yield ChatClient(str(server.make_url("/v1")), "model", sleep=sleep), requests, waits


def error(status, message, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


async def test_a_refused_parameter_is_left_out_from_then_on():
    def like_a_reasoning_model(requests):
        refused = [name for name in ("temperature", "max_tokens") if name in requests[-1]]
        return error(400, f"Unsupported parameter: '{refused[0]}'") if refused else None

    async with chat_with(like_a_reasoning_model) as (chat, requests, _):
        for _ in range(2):
            assert (await chat.complete([], max_tokens=300)).message == {"content": "tea"}
    assert [sorted(request.keys() - {"model", "messages"}) for request in requests] == [
        ["max_tokens", "temperature"],
        ["max_tokens"],
        [],
        [],
    ]


async def test_a_busy_endpoint_is_waited_for():
    refusals = [error(429, "slow down", **{"Retry-After": "7"}), error(503, "loading"), None]
    async with chat_with(lambda requests: refusals[len(requests) - 1]) as (chat, requests, waits):
        assert (await chat.complete([])).message == {"content": "tea"}
    assert (waits, requests[-1]["temperature"]) == ([7, 2], 0)


@pytest.mark.parametrize(
    ("status", "message", "headers", "attempts", "said"),
    [
        (429, "slow down", {}, MAX_RETRIES + 1, "busy or limits this key"),
        (429, "slow down", {"Retry-After": "3600"}, 1, "Try again later"),
        (429, "insufficient_quota", {}, 1, "insufficient_quota"),
        (400, "no such model", {}, 1, "no such model"),
        (400, "temperature", {}, 2, "HTTP 400"),
    ],
)
async def test_a_lasting_refusal_ends_the_attempts(status, message, headers, attempts, said):
    async with chat_with(lambda _: error(status, message, **headers)) as (chat, requests, _):
        with pytest.raises(IncompleteError, match=said):
            await chat.complete([])
    assert len(requests) == attempts
