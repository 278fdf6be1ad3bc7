"""The server that `tests/support/peers.py` describes, on whichever major version of `mcp` is installed."""

import gc

gc.disable()  # This process is short, and the SDK loads a third sooner.

import sys
from importlib.metadata import version
from pathlib import Path

import anyio
from pydantic import BaseModel

FIRST_MAJOR = version("mcp").startswith("1.")
if FIRST_MAJOR:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server

server = Server("peer", instructions="A server for tests.", log_level="ERROR")


class Sum(BaseModel):
    sum: int


class Name(BaseModel):
    name: str


@server.tool(description="Say it back.")
def echo(text: str) -> str:
    return text


@server.tool(description="Add two numbers.")
def add(a: int, b: int) -> Sum:
    return Sum(sum=a + b)


@server.tool(description="Always fails.")
def fail() -> str:
    raise ValueError("it failed")


@server.tool(description="Count, with progress.")
async def count(to: int, ctx: Context) -> str:
    for step in range(1, to + 1):
        await ctx.report_progress(step, to)
    return "counted"


@server.tool(description="Wait.")
async def wait(seconds: float, marker: str) -> str:
    Path(marker).write_text("started")
    try:
        await anyio.sleep(seconds)
    except anyio.get_cancelled_exc_class():
        Path(marker).write_text("cancelled")
        raise
    Path(marker).write_text("finished")
    return "waited"


if FIRST_MAJOR:

    @server.tool(description="Ask for a name.")
    async def ask(ctx: Context) -> str:
        answer = await ctx.elicit("Your name?", Name)
        return f"Hello, {answer.data.name}" if answer.action == "accept" else answer.action

else:
    from typing import Annotated

    from mcp.server.mcpserver import Elicit, Resolve

    def ask_for_name() -> Elicit[Name]:
        return Elicit("Your name?", Name)

    @server.tool(description="Ask for a name.")
    async def ask(answer: Annotated[Name, Resolve(ask_for_name)]) -> str:
        return f"Hello, {answer.name}"


@server.resource("note://hello")
def hello() -> str:
    return "Hello"


@server.resource("note://by-name/{name}")
def by_name(name: str) -> str:
    return f"A note on {name}"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


if len(sys.argv) == 1:
    server.run()
else:
    import uvicorn

    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
