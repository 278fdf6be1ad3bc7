"""An agent of the OpenAI Agents SDK under test. It needs openai-agents."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.mcp import MCPServerStdio


@function_tool
def notify(text: str) -> str:
    """Send the customer a message."""
    return f"Sent: {text}"


async def main():
    set_tracing_disabled(True)  # Otherwise the SDK uploads its traces.
    entries = json.loads(Path(os.environ["TOOLVET_MCP_CONFIG"]).read_text())["mcpServers"]
    async with AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(MCPServerStdio(entry, name=name, client_session_timeout_seconds=60))
            for name, entry in entries.items()
        ]
        agent = Agent(name="clerk", model=os.environ["MODEL"], tools=[notify], mcp_servers=servers)
        result = Runner.run_streamed(agent, os.environ["TOOLVET_TASK"])
        async for _ in result.stream_events():
            pass
        print(result.final_output)


asyncio.run(main())
