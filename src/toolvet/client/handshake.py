"""Detect whether a server speaks a modern or a legacy protocol revision, and perform the matching handshake.

The probe is a `server/discover` request. A legacy server may ignore it, and a modern one may only be slow to start. So
the probe stays pending while `initialize` is sent after a short wait, and the first useful reply decides.
"""

import asyncio

from msgspec import Struct

from toolvet.client.answers import capabilities_for
from toolvet.client.channel import CLIENT_INFO, Channel
from toolvet.client.failure import explain
from toolvet.text import one_line
from toolvet.wire import Cause, Json, Message, NotSent, Outcome, Replied, Unknown, as_object
from toolvet.wire import revisions as spec

PROBE_PATIENCE_S = 3.0
_HOPELESS = (Cause.UNREACHABLE, Cause.CREDENTIALS, Cause.LIMIT)


class Greeting(Struct, frozen=True):
    """The agreed revision, and what the server said about itself in the handshake."""

    revision: str
    server_info: Json
    capabilities: Json
    instructions: str | None


class HandshakeError(Exception):
    def __init__(self, cause: Cause, detail: str, *, during_probe: bool = False) -> None:
        self.cause = cause
        self.detail = detail
        self.during_probe = during_probe


async def greet(channel: Channel, revision: str | None, timeout_s: float, *, probe: bool = True) -> Greeting:
    """Perform the handshake in `revision`, or detect the revision if it is None.

    A legacy server may still choose another revision than the one that was asked for.
    """
    try:
        async with asyncio.timeout(timeout_s):
            if revision in spec.MODERN:
                outcome = await _discover(channel, revision)
                if (greeting := _modern_greeting(outcome)) is None:
                    cause, detail = explain(outcome)
                    raise HandshakeError(cause, f"it does not speak {revision}: {detail}")
                return greeting
            if revision or not probe:
                return await _finish_legacy(channel, await _initialize(channel, revision or spec.LEGACY[-1]))
            return await _detect(channel, min(PROBE_PATIENCE_S, timeout_s / 2))
    except TimeoutError:
        raise HandshakeError(*explain(channel.silence(timeout_s))) from None


async def _detect(channel: Channel, patience_s: float) -> Greeting:
    probe = asyncio.create_task(_discover(channel, spec.MODERN[-1]))
    tasks = [probe]
    try:
        await asyncio.wait(tasks, timeout=patience_s)
        if probe.done() and (greeting := _judge_probe(channel, probe.result())):
            return greeting
        tasks.append(legacy := asyncio.create_task(_initialize(channel, spec.LEGACY[-1])))
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not probe.done() and not _result_of(legacy.result()):
            await asyncio.wait([probe], timeout=patience_s)
        if probe.done() and (greeting := _judge_probe(channel, probe.result())):
            return greeting
        return await _finish_legacy(channel, await legacy)
    except HandshakeError as error:
        error.during_probe = True
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _judge_probe(channel: Channel, outcome: Outcome) -> Greeting | None:
    """Return the handshake result if the probe shows a modern server, or None if the server may be a legacy one."""
    if isinstance(outcome, NotSent | Unknown) and (outcome.cause in _HOPELESS or channel.endpoint.closed):
        raise HandshakeError(outcome.cause, outcome.detail)
    return _modern_greeting(outcome)


async def _discover(channel: Channel, revision: str) -> Outcome:
    outcome = await channel.send(channel.compose("server/discover", None, revision), None)
    error = (outcome.message.error if isinstance(outcome, Replied) else None) or {}
    offered = as_object(error.get("data")).get("supported") if error.get("code") == spec.UNSUPPORTED_VERSION else None
    if not isinstance(offered, list):
        return outcome
    if not any(known in offered for known in spec.REVISIONS):
        raise HandshakeError(Cause.PROTOCOL, f"it speaks only {one_line(str(offered))}. Try a newer toolvet.")
    if shared := [known for known in spec.MODERN if known in offered]:
        return await channel.send(channel.compose("server/discover", None, shared[-1]), None)
    return outcome


def _modern_greeting(outcome: Outcome) -> Greeting | None:
    result = _result_of(outcome)
    offered = result.get("supportedVersions")
    shared = [known for known in spec.MODERN if isinstance(offered, list) and known in offered]
    if not shared:
        return None
    return _greeting(shared[-1], as_object(result.get("_meta")).get(spec.META_SERVER, result.get("serverInfo")), result)


async def _initialize(channel: Channel, revision: str) -> Outcome:
    params = {"protocolVersion": revision, "capabilities": capabilities_for(channel.answers), "clientInfo": CLIENT_INFO}
    return await channel.send(channel.compose("initialize", params, revision), None)


async def _finish_legacy(channel: Channel, outcome: Outcome) -> Greeting:
    if not (result := _result_of(outcome)):
        raise HandshakeError(*explain(outcome))
    revision = result.get("protocolVersion")
    if not isinstance(revision, str) or revision in spec.MODERN:
        raise HandshakeError(Cause.PROTOCOL, f"it answered `initialize` with the revision {one_line(repr(revision))}")
    await channel.send(Message.notification("notifications/initialized"), None)
    return _greeting(revision, result.get("serverInfo"), result)


def _greeting(revision: str, server_info: object, result: Json) -> Greeting:
    instructions = result.get("instructions")
    capabilities = as_object(result.get("capabilities"))
    return Greeting(revision, as_object(server_info), capabilities, instructions if type(instructions) is str else None)


def _result_of(outcome: Outcome) -> Json:
    return outcome.message.result if isinstance(outcome, Replied) else {}
