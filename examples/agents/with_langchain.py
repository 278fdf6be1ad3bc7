"""A LangChain agent under test. It needs langchain, langchain-openai and langchain-mcp-adapters."""

import asyncio
import json
import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


def notify(text: str) -> str:
    """Send the customer a message."""
    return f"Sent: {text}"


async def main():
    servers = json.loads(Path(os.environ["TOOLVET_MCP_CONFIG"]).read_text())["mcpServers"]
    client = MultiServerMCPClient({name: entry | {"transport": "stdio"} for name, entry in servers.items()})
    model = ChatOpenAI(model=os.environ["MODEL"], streaming=True)
    agent = create_agent(model, [notify, *await client.get_tools()])
    result = await agent.ainvoke({"messages": [("user", os.environ["TOOLVET_TASK"])]})
    print(result["messages"][-1].content)


asyncio.run(main())
