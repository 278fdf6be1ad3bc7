"""Run an agent that is behind a URL. Each turn is one POST, and dropping the connection cancels it."""

import asyncio

import aiohttp
from msgspec import json

from toolvet.config import expand
from toolvet.core.errors import IncompleteError
from toolvet.core.text import clip
from toolvet.core.trace.trial_events import TurnEnding
from toolvet.scenario.trial.agent_io import AgentIO, AgentReply, AgentReport, Turn
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.limits import TrialLimits
from toolvet.scenario.trial.programs import MAX_OUTPUT_BYTES


class _JsonAnswer(AgentReport, kw_only=True):
    """The body of an agent's JSON response: its answer, and what it reports about itself."""

    answer: str


async def run_turn(trial: TrialContext, agent_io: AgentIO, limits: TrialLimits, turn: Turn) -> AgentReply:
    request = asyncio.create_task(_post(trial, agent_io, turn))
    try:
        stop = await limits.wait_for_turn(request, request.cancel)
    finally:
        request.cancel()
        await asyncio.wait([request])
    return AgentReply("", *stop) if stop else request.result()


async def _post(trial: TrialContext, agent_io: AgentIO, turn: Turn) -> AgentReply:
    agent = trial.scenario.agent
    headers = {name: expand(value, trial.variables) for name, value in agent.headers.items()}
    payload = {
        "task": turn.text,
        "mcpServers": agent_io.servers,
        "turn": turn.number,
        "history": turn.history,
        "trial": trial.spec.id,
        "seed": trial.spec.seed,
    } | ({"env": agent_io.model_env} if agent_io.model_env else {})
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), headers=headers) as http,
            http.post(expand(agent.url or "", trial.variables), json=payload, allow_redirects=False) as response,
        ):
            return _parse_reply(response, await _read_body(response))
    except (aiohttp.ClientConnectorError, ValueError) as error:
        raise IncompleteError(f"the agent cannot be reached: {error}") from None
    except aiohttp.ClientError as error:
        return AgentReply("", TurnEnding.CRASHED, f"the connection to the agent failed: {error}")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while len(body) <= MAX_OUTPUT_BYTES and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)


def _parse_reply(response: aiohttp.ClientResponse, body: bytes) -> AgentReply:
    text = body.decode(errors="replace")
    if response.status in (401, 403):
        raise IncompleteError(f'the agent refused the credentials (HTTP {response.status}). Check its "headers".')
    if not 200 <= response.status < 300:
        return AgentReply("", TurnEnding.CRASHED, f"the agent answered with HTTP {response.status}", clip(text, 4_000))
    if len(body) > MAX_OUTPUT_BYTES:
        return AgentReply(
            "", TurnEnding.CRASHED, f"the answer is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB"
        )
    if response.content_type != "application/json":
        return AgentReply(text)
    try:
        answer = json.decode(text, type=_JsonAnswer)
    except ValueError as error:
        return AgentReply("", TurnEnding.CRASHED, f"the agent's JSON is not a valid answer: {error}", clip(text, 4_000))
    return AgentReply(answer.answer, report=answer)
