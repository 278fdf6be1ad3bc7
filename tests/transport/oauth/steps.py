"""Helpers that the authorization tests share."""

import aiohttp
import msgspec
import pytest

from toolvet.config import resolve, single_server_config
from toolvet.config.auth import Auth
from toolvet.core.wire import Cause
from toolvet.servers.client import ServerError, connect


def target_of(server, timeout_s=120, **auth):
    return resolve(
        single_server_config(url=server.url, auth=msgspec.convert(auth, Auth), timeout_s=timeout_s), "server"
    )


async def tool_names(target):
    async with connect(target) as session:
        return [tool["name"] for tool in await session.list("tools/list")]


async def credentials_error(target):
    """Connect, assert that it fails because of the credentials and not the server, and return the message."""
    with pytest.raises(ServerError) as raised:
        await tool_names(target)
    assert (raised.value.cause, raised.value.exit_code) == (Cause.CREDENTIALS, 3), raised.value
    return str(raised.value)


async def browser(address):
    async with aiohttp.request("GET", address) as response:
        assert response.status == 200, await response.text()
