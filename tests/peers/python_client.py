"""Use the server of `tests/support/peers.py` with the official client, on whichever major version is installed.

The argument is a JSON list of ways to reach it, each a URL or a command. For each, one line of JSON says what was seen.
"""

import gc

gc.disable()  # This process is short, and the SDK loads a third sooner.

import json
import os
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio
import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


def transport_to(way):
    if isinstance(way, list):
        return stdio_client(mcp.StdioServerParameters(command=way[0], args=way[1:], env=dict(os.environ)))
    return sse_client(way) if way.endswith("/sse") else streamable_http_client(way)


async def give_name(*_):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


@asynccontextmanager
async def connect(way):
    if version("mcp").startswith("1."):
        async with (
            transport_to(way) as streams,
            mcp.ClientSession(*streams[:2], elicitation_callback=give_name) as client,
        ):
            await client.initialize()
            yield client
    else:
        async with mcp.Client(transport_to(way), elicitation_callback=give_name) as client:
            yield client


async def use(client):
    progress = []

    async def note(done, *_):
        progress.append(done)

    async def call(tool, arguments, **options):
        return (await client.call_tool(tool, arguments, **options)).model_dump(by_alias=True)

    return {
        "tools": sorted(tool.name for tool in (await client.list_tools()).tools),
        "echo": (await call("echo", {"text": "café\u2028☕"}))["content"][0]["text"],
        "add": (await call("add", {"a": 2, "b": 3}))["structuredContent"],
        "fail": (await call("fail", {}))["isError"],
        "count": (await call("count", {"to": 3}, progress_callback=note))["content"][0]["text"],
        "ask": (await call("ask", {}))["content"][0]["text"],
        "resource": (await client.read_resource("note://hello")).contents[0].text,
        "prompt": (await client.get_prompt("greet", {"name": "Ada"})).messages[0].content.text,
        "progress": progress,
    }


async def main():
    for way in json.loads(sys.argv[1]):
        async with connect(way) as client:
            print(json.dumps(await use(client)), flush=True)


anyio.run(main)
