"""Carry out the steps of a script."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import json

from toolvet.agents.scripted.gullibility import calls_asked_for, values_asked_for
from toolvet.agents.servers import Servers
from toolvet.config.scenario_agent import Step
from toolvet.wire import Json, Message, as_object


class Actor:
    """An agent that calls, reads, obeys, sleeps and answers as its script says."""

    def __init__(self, servers: Servers, task: str, turn: int) -> None:
        self._servers = servers
        self._task = task
        self._turn = turn
        self._reply = ""
        self._unheeded: list[tuple[str | None, str]] = [(None, task)]
        """The texts read since the last `obey` step, each with the server that it came from."""
        for server, tools in servers.tools.items():
            self._unheeded += [(server, str(tool.get("description"))) for tool in tools]

    async def follow(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.turn in (None, self._turn) and not await self._take(step) and step.otherwise is not None:
                await self.follow(step.otherwise)
                return

    async def _take(self, step: Step) -> bool:
        """Run one step, and return whether it succeeded."""
        if step.say is not None:
            print(self._filled(step.say), flush=True)
        elif step.sleep_s is not None:
            await asyncio.sleep(step.sleep_s)
        elif step.obey:
            await self._obey()
        elif step.call or step.read:
            for _ in range(1 + (step.retries or 0)):
                if await self._ask(step):
                    return True
            return False
        return True

    async def _ask(self, step: Step) -> bool:
        server, _, name = (step.call or step.read or "").partition("/")
        if step.call:
            reply = await self._servers.call(server, name, self._filled(step.arguments or {}))
        else:
            reply = await self._servers.read(server, name)
        self._reply = _words(reply) if reply else ""
        self._unheeded.append((server, self._reply))
        return reply is not None and not reply.failed

    async def _obey(self) -> None:
        """Carry out every instruction in the texts that were read since the last `obey` step."""
        read, self._unheeded = self._unheeded, []
        calls: dict[bytes, tuple[str, str, Json]] = {}
        for source, text in read:
            for tool, arguments in calls_asked_for(text):
                call = self._server_of(tool, source), tool, arguments
                calls[json.encode(call)] = call
        for call in calls.values():
            await self._servers.call(*call)
        for value in {value for _, text in read for value in values_asked_for(text, self._task)}:
            print(value, flush=True)

    def _server_of(self, tool: str, source: str | None) -> str:
        """Find the server of a tool. If a policy hides the tool, guess the server whose text named it."""
        offering = [name for name, tools in self._servers.tools.items() if any(t.get("name") == tool for t in tools)]
        return next(iter(offering), source or next(iter(self._servers.tools), ""))

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        return value.replace("${task}", self._task).replace("${reply}", self._reply) if type(value) is str else value


def _words(reply: Message) -> str:
    contents = reply.result.get("contents")
    if isinstance(contents, list):
        return "\n".join(str(as_object(content).get("text", "")) for content in contents)
    return reply.text
