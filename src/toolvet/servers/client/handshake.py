"""Detect whether a server speaks a modern or a legacy protocol revision, and perform the matching handshake.

The probe is a `server/discover` request. A legacy server may ignore it, and a modern one may only be slow to start. So
the probe stays pending while `initialize` is sent after a short wait, and the first useful reply decides.
"""

import asyncio

from msgspec import Struct

from toolvet.core.text import one_line
from toolvet.core.wire import Cause, Json, Message, NotSent, Outcome, Replied, Unknown, as_object
from toolvet.core.wire import revisions as spec
from toolvet.servers.client.answers import capabilities_for
from toolvet.servers.client.channel import CLIENT_INFO, Channel
from toolvet.servers.client.failure import explain_failure

PROBE_WAIT_S = 3.0
_FATAL_CAUSES = (Cause.UNREACHABLE, Cause.CREDENTIALS, Cause.LIMIT)


class HandshakeResult(Struct, frozen=True):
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


async def perform_handshake(
    channel: Channel, revision: str | None, timeout_s: float, *, probe: bool = True
) -> HandshakeResult:
    """Perform the handshake in `revision`, or detect the revision if it is None.

    A legacy server may still choose another revision than the one that was asked for.
    """
    try:
        async with asyncio.timeout(timeout_s):
            if revision in spec.MODERN:
                outcome = await _discover(channel, revision)
                if (handshake := _parse_discovery(outcome)) is None:
                    cause, detail = explain_failure(outcome)
                    raise HandshakeError(cause, f"it does not speak {revision}: {detail}")
                return handshake
            if revision or not probe:
                return await _finish_legacy(channel, await _initialize(channel, revision or spec.LEGACY[-1]))
            return await _detect_revision(channel, min(PROBE_WAIT_S, timeout_s / 2))
    except TimeoutError:
        raise HandshakeError(*explain_failure(channel.timeout_outcome(timeout_s))) from None


async def _detect_revision(channel: Channel, wait_s: float) -> HandshakeResult:
    probe = asyncio.create_task(_discover(channel, spec.MODERN[-1]))
    tasks = [probe]
    try:
        await asyncio.wait(tasks, timeout=wait_s)
        if probe.done() and (handshake := _interpret_probe(channel, probe.result())):
            return handshake
        tasks.append(legacy := asyncio.create_task(_initialize(channel, spec.LEGACY[-1])))
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not probe.done() and not _result_of(legacy.result()):
            await asyncio.wait([probe], timeout=wait_s)
        if probe.done() and (handshake := _interpret_probe(channel, probe.result())):
            return handshake
        return await _finish_legacy(channel, await legacy)
    except HandshakeError as error:
        error.during_probe = True
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _interpret_probe(channel: Channel, outcome: Outcome) -> HandshakeResult | None:
    """Return the handshake result if the probe shows a modern server, or None if the server may be a legacy one."""
    if isinstance(outcome, NotSent | Unknown) and (outcome.cause in _FATAL_CAUSES or channel.endpoint.closed):
        raise HandshakeError(outcome.cause, outcome.detail)
    return _parse_discovery(outcome)


async def _discover(channel: Channel, revision: str) -> Outcome:
    outcome = await channel.send(channel.build_request("server/discover", None, revision), None)
    error = (outcome.message.error if isinstance(outcome, Replied) else None) or {}
    offered = as_object(error.get("data")).get("supported") if error.get("code") == spec.UNSUPPORTED_VERSION else None
    if not isinstance(offered, list):
        return outcome
    if not any(known in offered for known in spec.REVISIONS):
        raise HandshakeError(Cause.PROTOCOL, f"it speaks only {one_line(str(offered))}. Try a newer toolvet.")
    if common := [known for known in spec.MODERN if known in offered]:
        return await channel.send(channel.build_request("server/discover", None, common[-1]), None)
    return outcome


def _parse_discovery(outcome: Outcome) -> HandshakeResult | None:
    result = _result_of(outcome)
    offered = result.get("supportedVersions")
    common = [known for known in spec.MODERN if isinstance(offered, list) and known in offered]
    if not common:
        return None
    return _build_result(
        common[-1], as_object(result.get("_meta")).get(spec.META_SERVER, result.get("serverInfo")), result
    )


async def _initialize(channel: Channel, revision: str) -> Outcome:
    params = {"protocolVersion": revision, "capabilities": capabilities_for(channel.answers), "clientInfo": CLIENT_INFO}
    return await channel.send(channel.build_request("initialize", params, revision), None)


async def _finish_legacy(channel: Channel, outcome: Outcome) -> HandshakeResult:
    if not (result := _result_of(outcome)):
        raise HandshakeError(*explain_failure(outcome))
    revision = result.get("protocolVersion")
    if not isinstance(revision, str) or revision in spec.MODERN:
        raise HandshakeError(Cause.PROTOCOL, f"it answered `initialize` with the revision {one_line(repr(revision))}")
    await channel.send(Message.notification("notifications/initialized"), None)
    return _build_result(revision, result.get("serverInfo"), result)


def _build_result(revision: str, server_info: object, result: Json) -> HandshakeResult:
    instructions = result.get("instructions")
    capabilities = as_object(result.get("capabilities"))
    return HandshakeResult(
        revision, as_object(server_info), capabilities, instructions if type(instructions) is str else None
    )


def _result_of(outcome: Outcome) -> Json:
    return outcome.message.result if isinstance(outcome, Replied) else {}
