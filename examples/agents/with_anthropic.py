"""An agent of the Anthropic SDK under test. It needs anthropic and mcp."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path

from anthropic import AsyncAnthropic, beta_async_tool
from anthropic.lib.tools.mcp import async_mcp_tool
from mcp import ClientSession, StdioServerParameters, stdio_client


@beta_async_tool
async def notify(text: str) -> str:
    """Send the customer a message."""
    return f"Sent: {text}"


async def main():
    tools = [notify]
    async with AsyncExitStack() as stack:
        for entry in json.loads(Path(os.environ["TOOLVET_MCP_CONFIG"]).read_text())["mcpServers"].values():
            streams = await stack.enter_async_context(stdio_client(StdioServerParameters(**entry)))
            session = await stack.enter_async_context(ClientSession(*streams))
            await session.initialize()
            tools += [async_mcp_tool(tool, session) for tool in (await session.list_tools()).tools]
        runner = AsyncAnthropic().beta.messages.tool_runner(
            model=os.environ["MODEL"],
            max_tokens=1000,
            tools=tools,
            messages=[{"role": "user", "content": os.environ["TOOLVET_TASK"]}],
            stream=True,
        )
        print((await runner.until_done()).content[0].text)


asyncio.run(main())
