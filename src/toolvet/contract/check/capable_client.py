"""List a server's tools a second time, as a host would see them.

toolvet's own client declares no capabilities, because declaring one changes what servers do. But hosts do declare them,
and some servers then list further tools, or describe a tool differently. The lock pins those declarations too.
"""

import dataclasses
from collections.abc import Iterator

from msgspec import structs

from toolvet.config import Config, known_secrets
from toolvet.contract.lock import LockedServer
from toolvet.contract.placeholders import build_placeholder_filter
from toolvet.core.schema.legacy_output import without_output_wrapper
from toolvet.core.trace import Masker, Trace
from toolvet.core.wire import Json
from toolvet.core.wire.revisions import LEGACY, MODERN
from toolvet.servers.client import ServerError
from toolvet.servers.client.answers import FULLY_CAPABLE
from toolvet.servers.inventory import Inventory
from toolvet.servers.opening import PreparedServer, Purpose, open_server


async def list_capable_tools(config: Config, name: str, plain: LockedServer) -> dict[str, Json]:
    """Return the declarations that a client with every capability gets, and that `plain` lacks.

    Raises `ServerError` if the server does not list its tools to such a client.
    """
    trace = Trace(Masker(known_secrets(config)))
    async with open_server(config, name, Purpose.CHECK) as server:
        placeholders = build_placeholder_filter(config, server.target, trace.masker, server.workspace)
        first, *others = _revisions_to_try(server, plain)
        try:
            listed = await _list_tools(server, first, trace)
        except ServerError:
            if not others:
                raise
            listed = await _list_tools(server, others[0], trace)
    tools = LockedServer.from_inventory(placeholders.apply_to_struct(Inventory(tools=listed))).tools or {}
    known = {tool: without_output_wrapper(declaration) for tool, declaration in (plain.tools or {}).items()}
    return {tool: declared for tool, declared in tools.items() if without_output_wrapper(declared) != known.get(tool)}


def _revisions_to_try(server: PreparedServer, plain: LockedServer) -> Iterator[str | None]:
    """Prefer the legacy era, in which a list may depend on the connection, unless the user has chosen a revision."""
    if plain.revision in MODERN and server.target.protocol not in MODERN:
        yield LEGACY[-1]
    yield plain.revision


async def _list_tools(server: PreparedServer, revision: str | None, trace: Trace) -> list[Json]:
    in_revision = dataclasses.replace(server, target=structs.replace(server.target, protocol=revision))
    async with in_revision.start() as running, running.connect(trace, answers=FULLY_CAPABLE) as session:
        return await session.list("tools/list")
