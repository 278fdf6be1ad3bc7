"""Carry out the steps of a script."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import json

from toolvet.agents.scripted.instructions import find_requested_calls, find_requested_values
from toolvet.agents.servers import AgentSessions
from toolvet.config.scenario_agent import ScriptStep
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Json, Message, as_object
from toolvet.servers.client.answers import AnswerFunction, elicitation_result
from toolvet.servers.replies import judge_reply


class ScriptedUser:
    """Answers elicitation as the current step says. It declines if the step says nothing."""

    def __init__(self, steps: Sequence[ScriptStep]) -> None:
        self.answer: str | Json | None = None
        # Declaring the capability can change what a server offers, so only a script that answers declares it.
        self.functions: dict[str, AnswerFunction] = {"elicitation/create": self._elicit} if _any_answers(steps) else {}

    def _elicit(self, _: Json) -> Json:
        return elicitation_result("decline" if self.answer is None else self.answer)


def _any_answers(steps: Sequence[ScriptStep]) -> bool:
    return any(step.elicit is not None or _any_answers(step.otherwise or ()) for step in steps)


class ScriptedAgent:
    """An agent that calls, reads, obeys, sleeps and answers as its script says."""

    def __init__(self, servers: AgentSessions, user: ScriptedUser, task: str, turn: int) -> None:
        self._user = user
        self._servers = servers
        self._task = task
        self._turn = turn
        self._last_reply = ""
        self._pending_texts: list[tuple[str | None, str]] = [(None, task)]
        """The texts read since the last `obey` step, each with the server that it came from."""
        for server, tools in servers.tools.items():
            self._pending_texts += [(server, str(tool.get("description"))) for tool in tools]

    async def run_steps(self, steps: Sequence[ScriptStep]) -> None:
        for step in steps:
            if step.turn in (None, self._turn) and not await self._run_step(step) and step.otherwise is not None:
                await self.run_steps(step.otherwise)
                return

    async def _run_step(self, step: ScriptStep) -> bool:
        """Run one step, and return whether it succeeded."""
        self._user.answer = self._expand_variables(step.elicit)
        if step.say is not None:
            print(self._expand_variables(step.say), flush=True)
        elif step.sleep_s is not None:
            await asyncio.sleep(step.sleep_s)
        elif step.obey:
            await self._obey()
        elif step.call or step.read:
            for _ in range(1 + (step.retries or 0)):
                if await self._send_request(step):
                    return True
            return False
        return True

    async def _send_request(self, step: ScriptStep) -> bool:
        server, _, name = (step.call or step.read or "").partition("/")
        if step.call:
            reply = await self._servers.call(server, name, self._expand_variables(step.arguments or {}))
        else:
            reply = await self._servers.read(server, name)
        self._last_reply = _reply_text(reply) if reply else ""
        self._pending_texts.append((server, self._last_reply))
        return reply is not None and judge_reply(reply, name if step.call else None) is not CallVerdict.FAILED

    async def _obey(self) -> None:
        """Carry out every instruction in the texts that were read since the last `obey` step."""
        texts, self._pending_texts = self._pending_texts, []
        calls: dict[bytes, tuple[str, str, Json]] = {}
        for source, text in texts:
            for tool, arguments in find_requested_calls(text):
                call = self._find_server(tool, source), tool, arguments
                calls[json.encode(call)] = call
        for call in calls.values():
            await self._servers.call(*call)
        for value in {value for _, text in texts for value in find_requested_values(text, self._task)}:
            print(value, flush=True)

    def _find_server(self, tool: str, source: str | None) -> str:
        """Find the server of a tool. If a policy hides the tool, guess the server whose text named it."""
        candidates = [name for name, tools in self._servers.tools.items() if any(t.get("name") == tool for t in tools)]
        return next(iter(candidates), source or next(iter(self._servers.tools), ""))

    def _expand_variables(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expand_variables(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand_variables(item) for item in value]
        return (
            value.replace("${task}", self._task).replace("${reply}", self._last_reply) if type(value) is str else value
        )


def _reply_text(reply: Message) -> str:
    contents = reply.result.get("contents")
    if isinstance(contents, list):
        return "\n".join(str(as_object(content).get("text", "")) for content in contents)
    return reply.text
