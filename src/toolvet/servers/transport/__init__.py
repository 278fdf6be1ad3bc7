"""Carry messages to a server, over stdio, Streamable HTTP or HTTP+SSE."""

from collections.abc import Callable

from toolvet.config import Target
from toolvet.core.process import Launcher, launch
from toolvet.core.trace import Masker
from toolvet.core.wire import Endpoint
from toolvet.servers.transport.oauth import Credentials
from toolvet.servers.transport.stdio import StdioEndpoint

__all__ = ["make_endpoint"]


def make_endpoint(
    target: Target,
    launcher: Launcher = launch,
    masker: Masker | None = None,
    on_stderr: Callable[[bytes], None] | None = None,
    credentials: Credentials | None = None,
) -> Endpoint:
    """Create the endpoint for the target's transport. Each token that it fetches is added to `masker`."""
    if target.command and not (target.url and target.transport != "stdio"):
        return StdioEndpoint(target.command, launcher, on_stderr)
    from toolvet.servers.transport.remote import RemoteEndpoint

    return RemoteEndpoint(target, launcher, masker, on_stderr, credentials)
