"""`python -m toolvet.agents.scripted SCRIPT.json`, in the environment that `toolvet run` gives every agent."""

import asyncio
import os
import sys
from pathlib import Path

from msgspec import json

from toolvet.agents.scripted.actor import Actor
from toolvet.agents.servers import Servers
from toolvet.config.scenario_agent import Script


async def main(script: Script) -> None:
    async with Servers(Path(os.environ["TOOLVET_MCP_CONFIG"]), script.timeout_s) as servers:
        actor = Actor(servers, os.environ["TOOLVET_TASK"], int(os.environ.get("TOOLVET_TURN", "1")))
        await actor.follow(script.steps)


asyncio.run(main(json.decode(Path(sys.argv[1]).read_bytes(), type=Script)))
