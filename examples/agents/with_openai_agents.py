"""An agent of the OpenAI Agents SDK under test. It needs openai-agents."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStdio


async def main():
    set_tracing_disabled(True)  # Otherwise the SDK uploads its traces.
    set_default_openai_api("chat_completions")
    entries = json.loads(Path(os.environ["TOOLVET_MCP_CONFIG"]).read_text())["mcpServers"]
    async with AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(MCPServerStdio(entry, name=name, client_session_timeout_seconds=60))
            for name, entry in entries.items()
        ]
        agent = Agent(name="clerk", model=os.environ["MODEL"], mcp_servers=servers)
        print((await Runner.run(agent, os.environ["TOOLVET_TASK"])).final_output)


asyncio.run(main())
