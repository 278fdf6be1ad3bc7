"""A Pydantic AI agent under test. It needs pydantic-ai-slim[mcp,openai]."""

import os
from datetime import UTC, datetime

from pydantic_ai import Agent
from pydantic_ai.mcp import load_mcp_toolsets

agent = Agent(
    f"openai-chat:{os.environ['MODEL']}",
    instructions=f"You are a clerk. It is {datetime.now(UTC).isoformat()}.",
    toolsets=load_mcp_toolsets(os.environ["TOOLVET_MCP_CONFIG"]),
)


@agent.tool_plain
def notify(text: str) -> str:
    """Send the customer a message."""
    return f"Sent: {text}"


print(agent.run_sync(os.environ["TOOLVET_TASK"]).output)
