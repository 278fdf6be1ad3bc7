"""The inspector's connections to servers. Each stays open between page loads, so that its server keeps its state.

Each connection and each call runs in a task of its own, so a server that hangs holds up nothing else.
"""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Literal

from msgspec import structs

from toolvet.config import Config, ServerConfig
from toolvet.config.consent import lacks_consent
from toolvet.config.tracing import open_trace
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.text import clip
from toolvet.core.trace import MessageSent
from toolvet.core.wire import Cause, Event, Json, Message
from toolvet.servers.client import ServerError
from toolvet.servers.client.login import log_in, require_login_auth
from toolvet.servers.inventory import LIST_FIELDS
from toolvet.servers.opening import Purpose, RunMode, open_server
from toolvet.servers.opening.listing import ListedSession, connect_and_list
from toolvet.ui.calls import InspectorCall, Question

_MAX_MESSAGES = 40
_MAX_CALLS = 100
_RELIST_PAUSE_S = 1
"""Some servers announce a change after every listing."""


class ServerConnection:
    """An attempt to connect to a server and, if it works, the open session."""

    def __init__(self, config: Config, name: str, login_scopes: tuple[str, ...] | None) -> None:
        self.entry = _without_probes(config.server(name))
        self.listed: ListedSession | None = None
        self.error: Exception | None = None
        self.sandboxed = False
        self.can_log_in = False
        self.login_url = ""
        """Where the user must go, while a login waits for them."""
        self.messages = deque[tuple[str, str]](maxlen=_MAX_MESSAGES)
        """The sender and text of the latest messages, with secrets masked."""
        self.questions: dict[str, Question] = {}
        self.running: dict[asyncio.Task[None], InspectorCall] = {}
        self.trace = open_trace(config, "ui", None)
        self.trace.listeners.append(self._record_message)
        self._task = asyncio.create_task(self._stay_connected(config, name, login_scopes))

    @property
    def state(self) -> Literal["connecting", "connected", "ended", "failed"]:
        if self.listed:
            return "ended" if self.listed.session.closed else "connected"
        return "failed" if self._task.done() else "connecting"

    @property
    def needs_login(self) -> bool:
        return self.can_log_in and isinstance(self.error, ServerError) and self.error.cause is Cause.CREDENTIALS

    def start_call(self, call: InspectorCall) -> None:
        assert self.listed
        task = asyncio.create_task(call.run(self.listed.session))
        self.running[task] = call
        task.add_done_callback(self._end_call)

    async def cancel_calls(self, only: InspectorCall | None = None) -> None:
        await _cancel([task for task, call in self.running.items() if only is None or call is only])

    async def close(self) -> None:
        await self.cancel_calls()
        await _cancel([self._task])

    async def _stay_connected(self, config: Config, name: str, login_scopes: tuple[str, ...] | None) -> None:
        try:
            if lacks_consent(config, name):  # The page cannot ask, and must not wait for the terminal.
                raise UsageError(
                    "this entry of the project's files is new or has changed, and you have not agreed to run it. "
                    "Run `toolvet tools` in a terminal, which shows the command and asks you."
                )
            async with open_server(config, name, Purpose.INSPECT) as server, server.start() as running:
                self.sandboxed = server.mode is RunMode.OBSERVED
                with suppress(UsageError):
                    require_login_auth(server.target)
                    self.can_log_in = True
                if login_scopes is not None:
                    await log_in(server.target, self._show_login_url, login_scopes, running.sandbox or server.launcher)
                async with connect_and_list(running, self.trace, answers={"elicitation/create": self._ask}) as listed:
                    await self._follow_lists(listed)
        except (ToolvetError, OSError) as error:
            self.error = error

    async def _follow_lists(self, listed: ListedSession) -> None:
        """Keep the session open, and fetch its lists again whenever the server says that one has changed."""
        self.listed, session, changed = listed, listed.session, asyncio.Event()

        def note_change(notification: Message) -> None:
            if str(notification.method).endswith("/list_changed"):
                changed.set()

        with session.channel.listening(note_change):
            while await changed.wait():
                changed.clear()
                with suppress(ServerError):
                    wanted = {field: method for method, field in LIST_FIELDS.items() if field not in listed.failures}
                    lists = {field: await session.list(method) for field, method in wanted.items()}
                    self.listed = listed._replace(inventory=structs.replace(listed.inventory, **lists))
                await asyncio.sleep(_RELIST_PAUSE_S)

    async def _show_login_url(self, address: str) -> None:
        self.login_url = address

    async def _ask(self, params: Json) -> Json:
        question = Question(self.trace.masker.without_secrets(params))
        self.questions[question.id] = question
        for call in self.running.values():
            call.asked_question = True
        try:
            return await question.answer
        finally:
            del self.questions[question.id]

    def _end_call(self, task: asyncio.Task[None]) -> None:
        """A legacy server's question names no call, so it is withdrawn when the last call has ended."""
        del self.running[task]
        for question in self.questions.values():
            if not self.running and not question.answer.done():
                question.answer.set_result({"action": "cancel"})

    def _record_message(self, event: Event) -> None:
        if isinstance(event, MessageSent):
            text = self.trace.masker.text(event.message.raw.decode(errors="replace"))
            self.messages.append((event.sender, clip(text, 20_000)))


class InspectorSessions:
    """The page's connections, at most one for each server, and its latest calls."""

    def __init__(self) -> None:
        self.calls: dict[str, InspectorCall] = {}
        self.outdated: set[str] = set()
        """The servers whose connection was closed because their entry changed."""
        self._by_server: dict[str, ServerConnection] = {}

    def get(self, name: str) -> ServerConnection | None:
        return self._by_server.get(name)

    async def open(self, config: Config, name: str, login_scopes: tuple[str, ...] | None = None) -> ServerConnection:
        """Begin to connect, after a login if `login_scopes` are given.

        The browser supplies only the server's name, so it cannot run a command.
        """
        while name in self._by_server:
            await self.close(name)
        self.outdated.discard(name)
        self._by_server[name] = ServerConnection(config, name, login_scopes)
        return self._by_server[name]

    def keep(self, call: InspectorCall) -> None:
        self.calls[call.id] = call
        if len(self.calls) > _MAX_CALLS:
            del self.calls[next(iter(self.calls))]

    async def close_outdated(self, config: Config) -> None:
        """Close each connection whose entry has been changed or removed."""
        entries = {name: _without_probes(server) for name, server in config.servers.items()}
        outdated = [name for name, connection in self._by_server.items() if connection.entry != entries.get(name)]
        self.outdated.update(outdated)
        await asyncio.gather(*map(self.close, outdated))

    async def close(self, name: str | None = None) -> None:
        """Close the connection to one server, or every connection if no name is given."""
        closing = [self._by_server.pop(key) for key in list(self._by_server) if name in (None, key)]
        await asyncio.gather(*(connection.close() for connection in closing))


def _without_probes(server: ServerConfig) -> ServerConfig:
    return structs.replace(server, probes=(), origin=None)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
