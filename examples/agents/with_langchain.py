"""A LangChain agent under test. It needs langchain, langchain-openai and langchain-mcp-adapters."""

import asyncio
import json
import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


async def main():
    servers = json.loads(Path(os.environ["TOOLVET_MCP_CONFIG"]).read_text())["mcpServers"]
    client = MultiServerMCPClient({name: entry | {"transport": "stdio"} for name, entry in servers.items()})
    agent = create_agent(ChatOpenAI(model=os.environ["MODEL"]), await client.get_tools())
    result = await agent.ainvoke({"messages": [("user", os.environ["TOOLVET_TASK"])]})
    print(result["messages"][-1].content)


asyncio.run(main())
