"""Run an agent that is behind a URL. Each turn is one POST, and dropping the connection cancels it."""

import asyncio

import aiohttp
from msgspec import json

from toolvet.config import expand
from toolvet.errors import IncompleteError
from toolvet.scenario.trial.desk import Desk, Figures, Reply, Turn
from toolvet.scenario.trial.programs import MAX_OUTPUT_BYTES
from toolvet.scenario.trial.referee import Referee
from toolvet.scenario.trial.scene import Scene
from toolvet.text import clip
from toolvet.trace.trial_events import Ending


class _Answer(Figures, kw_only=True):
    answer: str


async def take_turn(scene: Scene, desk: Desk, referee: Referee, turn: Turn) -> Reply:
    request = asyncio.create_task(_post(scene, desk, turn))
    try:
        whistle = await referee.watch(request, request.cancel)
    finally:
        request.cancel()
        await asyncio.wait([request])
    return Reply("", *whistle) if whistle else request.result()


async def _post(scene: Scene, desk: Desk, turn: Turn) -> Reply:
    agent = scene.scenario.agent
    headers = {name: expand(value, scene.variables) for name, value in agent.headers.items()}
    question = {
        "task": turn.text,
        "mcpServers": desk.servers,
        "turn": turn.number,
        "history": turn.history,
        "trial": scene.spec.id,
        "seed": scene.spec.seed,
    }
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), headers=headers) as http,
            http.post(expand(agent.url or "", scene.variables), json=question, allow_redirects=False) as response,
        ):
            return _reply_of(response, await _body(response))
    except (aiohttp.ClientConnectorError, ValueError) as error:
        raise IncompleteError(f"the agent cannot be reached: {error}") from None
    except aiohttp.ClientError as error:
        return Reply("", Ending.CRASHED, f"the connection to the agent failed: {error}")


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while len(body) <= MAX_OUTPUT_BYTES and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)


def _reply_of(response: aiohttp.ClientResponse, body: bytes) -> Reply:
    text = body.decode(errors="replace")
    if response.status in (401, 403):
        raise IncompleteError(f'the agent refused the credentials (HTTP {response.status}). Check its "headers".')
    if not 200 <= response.status < 300:
        return Reply("", Ending.CRASHED, f"the agent answered with HTTP {response.status}", clip(text, 4_000))
    if len(body) > MAX_OUTPUT_BYTES:
        return Reply("", Ending.CRASHED, f"the answer is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB")
    if response.content_type != "application/json":
        return Reply(text)
    try:
        answer = json.decode(text, type=_Answer)
    except ValueError as error:
        return Reply("", Ending.CRASHED, f"the agent's JSON is not a valid answer: {error}", clip(text, 4_000))
    return Reply(answer.answer, figures=answer)
