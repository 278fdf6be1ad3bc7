"""The check that a server on this machine refuses requests from web pages.

Any page that the user opens can send requests to a local port, and through DNS rebinding it can read the replies. The
only sign of that is the `Origin` header, so the specification requires servers to validate it.
"""

import dataclasses
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import structs

from toolvet.config import Target
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count, one_line
from toolvet.servers.client import ServerError
from toolvet.servers.opening import PreparedServer

# The second passes a test for a prefix, and a page in a sandboxed frame sends the third.
_FOREIGN_ORIGINS = ("http://page.invalid", "http://localhost.page.invalid", "null")


def is_local_http_server(target: Target) -> bool:
    if target.url is None or target.transport == "stdio":
        return False
    host = urlsplit(target.url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return f".{host}".endswith(".localhost")


async def check_origin(server: PreparedServer) -> Result:
    """List the tools as pages of other sites would. No tool is called."""
    check = Check("audit.any_origin", server.target.name)
    for origin in _FOREIGN_ORIGINS:
        with suppress(ServerError):
            tools = await _count_tools(server, {"Origin": origin})
            message = (
                f'It answered a request with "Origin: {origin}", and listed {count(tools, "tool")}. A web page that '
                "you open could call them. It should refuse an unknown origin with HTTP 403."
            )
            return check.finding(Severity.WARNING, message, [Evidence("request", f"Origin: {origin}")])
    try:
        await _count_tools(server, {})
    except ServerError as error:
        return check.not_tested(Reason.EVIDENCE_MISSING, f"It refused any client: {one_line(error.detail)}")
    return check.no_finding("It refused each request that came from a foreign origin.")


async def _count_tools(server: PreparedServer, headers: dict[str, str]) -> int:
    usual = {name: value for name, value in server.target.headers.items() if name.lower() != "origin"}
    as_page = dataclasses.replace(server, target=structs.replace(server.target, headers=usual | headers))
    async with as_page.start() as running, running.connect() as session:
        return len(await session.list("tools/list"))
