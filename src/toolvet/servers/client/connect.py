"""Open a session with a server, and close its connection and its process afterwards."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from time import perf_counter

from toolvet.config import Target
from toolvet.core.process import Launcher, launch
from toolvet.core.trace import Connected, Masker, Trace
from toolvet.core.wire import Cause, Endpoint, Stage
from toolvet.core.wire.revisions import CLIENT_CREDENTIALS_EXTENSION
from toolvet.servers.client.answers import AnswerFunction
from toolvet.servers.client.channel import Channel
from toolvet.servers.client.failure import ServerError
from toolvet.servers.client.handshake import HandshakeError, perform_handshake
from toolvet.servers.client.session import ClientSession
from toolvet.servers.transport import make_endpoint
from toolvet.servers.transport.oauth import Credentials


@asynccontextmanager
async def connect(
    target: Target,
    *,
    trace: Trace | None = None,
    launcher: Launcher = launch,
    endpoint: Endpoint | None = None,
    answers: Mapping[str, AnswerFunction] | None = None,
    stages: Sequence[Stage] = (),
    credentials: Credentials | None = None,
) -> AsyncIterator[ClientSession]:
    """Connect to the target and complete the handshake. Raises `ServerError` if either fails.

    If `endpoint` is given, the target supplies only the name, the revision and the timeouts.
    """
    trace = trace or Trace(Masker(target.secrets))
    trace.masker.add(*target.secrets)
    for probe in (True, False):
        connection = endpoint or make_endpoint(target, launcher, trace.masker, credentials=credentials)
        channel = Channel(target.name, connection, trace, answers or {}, stages)
        if target.auth and target.auth.client_credentials:
            channel.extensions[CLIENT_CREDENTIALS_EXTENSION] = {}
        try:
            try:
                session = await _open_session(target, channel, trace, probe)
            except HandshakeError as error:
                # Some older servers exit on an unknown method, so start again without sending `server/discover`.
                if error.during_probe and error.cause is Cause.CLOSED and connection.closed and not endpoint:
                    continue
                failed_to_start = error.cause is Cause.UNREACHABLE or (
                    error.cause is Cause.CLOSED and target.url is None
                )
                detail = trace.masker.text(error.detail)
                raise ServerError(target, "start" if failed_to_start else "handshake", error.cause, detail) from None
            yield session
            return
        finally:
            await connection.close()


async def _open_session(target: Target, channel: Channel, trace: Trace, probe: bool) -> ClientSession:
    opening_at = perf_counter()
    try:
        # Wait a little longer than the endpoint does, because its own timeout has the more detailed message.
        async with asyncio.timeout(target.start_timeout_s + bool(target.command)):
            await channel.endpoint.open(channel.receive)
    except TimeoutError:
        raise HandshakeError(Cause.TIMEOUT, f"no connection within {target.start_timeout_s:g} s") from None
    opened_at = perf_counter()
    handshake = await perform_handshake(channel, target.protocol, target.start_timeout_s, probe=probe)
    channel.new_context().record(Connected(transport=channel.endpoint.transport, revision=handshake.revision))
    return ClientSession(
        target, channel, handshake, trace, {"start": opened_at - opening_at, "handshake": perf_counter() - opened_at}
    )
