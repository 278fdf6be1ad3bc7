"""Open a session with a server, and close its connection and its process afterwards."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from time import perf_counter

from toolvet.client.answers import Answer
from toolvet.client.channel import Channel
from toolvet.client.failure import ServerError
from toolvet.client.handshake import HandshakeError, greet
from toolvet.client.session import Session
from toolvet.config import Target
from toolvet.process import Launcher, launch
from toolvet.trace import Connected, Masker, Trace
from toolvet.transport import make_endpoint
from toolvet.transport.oauth import Credentials
from toolvet.wire import Cause, Endpoint, Stage
from toolvet.wire.revisions import CLIENT_CREDENTIALS_EXTENSION


@asynccontextmanager
async def connect(
    target: Target,
    *,
    trace: Trace | None = None,
    launcher: Launcher = launch,
    endpoint: Endpoint | None = None,
    answers: Mapping[str, Answer] | None = None,
    stages: Sequence[Stage] = (),
    credentials: Credentials | None = None,
) -> AsyncIterator[Session]:
    """Connect to the target and complete the handshake. Raises `ServerError` if either fails.

    If `endpoint` is given, the target supplies only the name, the revision and the timeouts.
    """
    trace = trace or Trace(Masker(target.secrets))
    trace.masker.add(*target.secrets)
    for probe in (True, False):
        far_end = endpoint or make_endpoint(target, launcher, trace.masker, credentials=credentials)
        channel = Channel(target.name, far_end, trace, answers or {}, stages)
        if target.auth and target.auth.client_credentials:
            channel.extensions[CLIENT_CREDENTIALS_EXTENSION] = {}
        try:
            try:
                session = await _open(target, channel, trace, probe)
            except HandshakeError as error:
                # Some older servers exit on an unknown method, so start again without sending `server/discover`.
                if error.during_probe and error.cause is Cause.CLOSED and far_end.closed and not endpoint:
                    continue
                dead = error.cause is Cause.UNREACHABLE or (error.cause is Cause.CLOSED and target.url is None)
                detail = trace.masker.text(error.detail)
                raise ServerError(target, "start" if dead else "handshake", error.cause, detail) from None
            yield session
            return
        finally:
            await far_end.close()


async def _open(target: Target, channel: Channel, trace: Trace, probe: bool) -> Session:
    began = perf_counter()
    try:
        # Wait a little longer than the endpoint does, because its own timeout has the more detailed message.
        async with asyncio.timeout(target.start_timeout_s + bool(target.command)):
            await channel.endpoint.open(channel.receive)
    except TimeoutError:
        raise HandshakeError(Cause.TIMEOUT, f"no connection within {target.start_timeout_s:g} s") from None
    started = perf_counter()
    greeting = await greet(channel, target.protocol, target.start_timeout_s, probe=probe)
    channel.new_call().record(Connected(transport=channel.endpoint.transport, revision=greeting.revision))
    return Session(target, channel, greeting, trace, {"start": started - began, "handshake": perf_counter() - started})
