"""The route on which a host learns where to log in. It needs no token."""

from collections.abc import Sequence
from urllib.parse import quote

from aiohttp import web

from toolvet.proxy.guard import METADATA_PATH, Guard
from toolvet.proxy.serve import RequestRefused


def metadata_route(guard: Guard, servers: Sequence[str]) -> web.RouteDef:
    prefixes = [f"/{server}" for server in servers] + [""] * (len(servers) == 1)
    paths = {"", *(f"{prefix}/{transport}" for prefix in prefixes for transport in ("mcp", "sse"))}

    async def serve(request: web.Request) -> web.Response:
        path = request.match_info["path"].rstrip("/")
        if path in paths and (metadata := await guard.describe_resource(request, quote(path))):
            return web.json_response(metadata)
        raise RequestRefused(404, "there is no login for this address")

    return web.get(METADATA_PATH + "{path:.*}", serve)
