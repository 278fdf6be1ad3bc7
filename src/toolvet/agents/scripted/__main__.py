"""`python -m toolvet.agents.scripted SCRIPT.json`, in the environment that `toolvet run` gives every agent."""

import asyncio
import io
import os
import sys
from pathlib import Path

from msgspec import json

from toolvet.agents.scripted.agent import ScriptedAgent, ScriptedUser
from toolvet.agents.servers import AgentSessions
from toolvet.config.scenario_agent import AgentScript


async def main(script: AgentScript) -> None:
    user = ScriptedUser(script.steps)
    async with AgentSessions(Path(os.environ["TOOLVET_MCP_CONFIG"]), script.timeout_s, user.functions) as servers:
        agent = ScriptedAgent(servers, user, os.environ["TOOLVET_TASK"], int(os.environ.get("TOOLVET_TURN", "1")))
        await agent.run_steps(script.steps)


if isinstance(sys.stdout, io.TextIOWrapper):  # toolvet reads the answer as UTF-8, whatever the locale.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
asyncio.run(main(json.decode(Path(sys.argv[1]).read_bytes(), type=AgentScript)))
