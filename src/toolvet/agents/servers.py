"""Connect a bundled agent to the servers of an `mcpServers` file."""

from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec import Struct, field, json

from toolvet.config import Target
from toolvet.core.process import Command
from toolvet.core.wire import Json, Message, Replied, as_object
from toolvet.servers.client import AnswerFunction, ClientSession, ServerError, connect


class _ServerEntry(Struct):
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class _McpServersFile(Struct):
    servers: dict[str, _ServerEntry] = field(name="mcpServers")


class AgentSessions:
    """The agent's sessions with its servers.

    A call returns None if no reply came. A lost connection is opened again for the next call.
    """

    def __init__(self, path: Path, timeout_s: float, answers: Mapping[str, AnswerFunction] | None = None) -> None:
        self._answers = answers
        self._entries = json.decode(path.read_bytes(), type=_McpServersFile).servers
        self._timeout_s = timeout_s
        self._sessions: dict[str, ClientSession] = {}
        self._stack = AsyncExitStack()
        self.tools: dict[str, list[Json]] = {name: [] for name in self._entries}

    async def __aenter__(self) -> Self:
        for name in self._entries:
            await self._ensure_session(name)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def call(self, server: str, tool: str, arguments: Json) -> Message | None:
        session = await self._ensure_session(server)
        outcome = session and await session.call_tool(tool, arguments)
        return outcome.message if isinstance(outcome, Replied) else None

    async def read(self, server: str, uri: str) -> Message | None:
        session = await self._ensure_session(server)
        outcome = session and await session.request("resources/read", {"uri": uri})
        return outcome.message if isinstance(outcome, Replied) else None

    async def _ensure_session(self, name: str) -> ClientSession | None:
        if name not in self._sessions or self._sessions[name].closed:
            with suppress(ServerError):
                session = self._sessions[name] = await self._stack.enter_async_context(
                    connect(self._build_target(name), answers=self._answers)
                )
                self.tools[name] = [as_object(tool) for tool in await session.list("tools/list")]
        return self._sessions.get(name)

    def _build_target(self, name: str) -> Target:
        entry = self._entries[name]
        command = Command([entry.command, *entry.args], entry.env, Path.cwd()) if entry.command else None
        return Target(name=name, command=command, url=entry.url, headers=entry.headers, timeout_s=self._timeout_s)
