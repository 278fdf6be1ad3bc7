"""An open client session, which lists what a server offers and sends requests to it."""

import asyncio
import builtins
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any, Self

from toolvet.config import Target
from toolvet.core.trace import Trace
from toolvet.core.wire import Cause, Json, Message, NotSent, Outcome, as_object
from toolvet.core.wire import revisions as spec
from toolvet.core.wire.headers import find_invalid_annotation
from toolvet.servers.client.call import LogicalCall
from toolvet.servers.client.channel import Channel
from toolvet.servers.client.failure import ServerError, SessionStage, explain_failure
from toolvet.servers.client.handshake import HandshakeResult
from toolvet.servers.client.paging import PagingError, fetch_pages


class ClientSession:
    """A session with one server whose handshake is complete."""

    def __init__(
        self, target: Target, channel: Channel, handshake: HandshakeResult, trace: Trace, timings: dict[str, float]
    ) -> None:
        self.target = target
        self.channel = channel
        self.trace = trace
        self.revision = handshake.revision
        self.server_info = handshake.server_info
        self.capabilities = handshake.capabilities
        self.instructions = handshake.instructions
        self.timings = timings
        """How many seconds the `start` and the `handshake` took."""
        self.tool_names: set[str] = set()
        """The name of every tool that the server has listed."""
        self._meta: Json = {}
        self._task_tools: set[str] = set()
        self._uncallable_tools: dict[str, str] = {}

    @property
    def transport(self) -> str:
        return self.channel.endpoint.transport

    @property
    def closed(self) -> bool:
        return self.channel.endpoint.closed

    def with_meta(self, meta: Json) -> Self:
        """Return a view of this session whose calls also carry these members of `_meta`."""
        view = copy(self)
        view._meta = meta
        return view

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout_s: float | None = None,
        on_progress: Callable[[Json], None] | None = None,
    ) -> Outcome:
        """Send a request, and follow `input_required` rounds and tasks to the final reply. A timeout cancels it."""
        call = LogicalCall(self.channel, self.revision, self._meta)
        params = params or {}

        def on_notification(notification: Message) -> None:
            is_this_call = notification.params.get("progressToken") == call.context.call
            if on_progress and is_this_call and notification.method == "notifications/progress":
                on_progress(notification.params)

        if on_progress:
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": call.context.call}}
        self.channel.listeners.append(on_notification)
        try:
            return await call.run(method, params, timeout_s or self.target.timeout_s)
        finally:
            self.channel.listeners.remove(on_notification)

    async def call_tool(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        timeout_s: float | None = None,
        on_progress: Callable[[Json], None] | None = None,
    ) -> Outcome:
        """Call a tool.

        List the tools first: their declarations say which must run as tasks, and which arguments also go in headers.
        """
        if problem := self._uncallable_tools.get(name):
            return NotSent(Cause.PROTOCOL, f"clients on HTTP must not call this tool: {problem}")
        params = {"name": name, "arguments": {} if arguments is None else arguments}
        if name in self._task_tools:
            params["task"] = {}
        return await self.request("tools/call", params, timeout_s=timeout_s, on_progress=on_progress)

    def build_error(self, stage: SessionStage, cause: Cause, detail: str) -> ServerError:
        """Build a `ServerError` for this server, with secrets masked."""
        return ServerError(self.target, stage, cause, self.trace.masker.text(detail))

    def no_reply_error(self, outcome: Outcome) -> ServerError:
        """Build the error for a call that got no reply. It says whether the call may have taken effect."""
        cause, detail = explain_failure(outcome)
        effect_note = "It was not sent." if isinstance(outcome, NotSent) else "It may have taken effect."
        return self.build_error("call", cause, f"{detail}\n{effect_note}")

    async def list(self, method: str) -> list[Any]:
        """Return the items of every page of a list, as sent. Raises `ServerError` rather than return a partial list."""
        capability = method.partition("/")[0]
        # Many servers forget to declare the `tools` capability, so tools are always asked for.
        if capability != "tools" and capability not in self.capabilities:
            return []
        try:
            async with asyncio.timeout(self.target.timeout_s):
                items = await self._fetch_list(method, capability)
        except TimeoutError:
            timeout = self.channel.timeout_outcome(self.target.timeout_s)
            raise self.build_error("list", timeout.cause, f"{method}: {timeout.detail}") from None
        if method == "tools/list":
            self.tool_names |= {str(as_object(tool).get("name")) for tool in items}
        if method == "tools/list" and self.revision in spec.LEGACY:
            self._task_tools = {str(tool.get("name")) for tool in map(as_object, items) if _needs_task(tool)}
        elif method == "tools/list" and self.transport == "http":
            # A tool that cannot be called stays in the list, because its declaration is evidence.
            self._uncallable_tools = {
                str(tool.get("name")): problem
                for tool in map(as_object, items)
                if (problem := find_invalid_annotation(tool))
            }
        return items

    async def _fetch_list(self, method: str, capability: str) -> builtins.list[Any]:
        def send(params: Json) -> Awaitable[Outcome]:
            return self.channel.send(self.channel.build_request(method, params or None, self.revision), None)

        try:
            return (await fetch_pages(method, send))[0]
        except PagingError as error:
            if error.first_error and self._means_empty_list(error.first_error, capability):
                return []
            raise self.build_error("list", error.cause, f"{method}: {error.detail}") from None

    def _means_empty_list(self, error: Json, capability: str) -> bool:
        """Whether an error says only that the server has no such list. Any does, if it never declared one."""
        if capability not in self.capabilities:
            return True
        return capability != "tools" and error.get("code") == spec.METHOD_NOT_FOUND


def _needs_task(tool: Json) -> bool:
    return as_object(tool.get("execution")).get("taskSupport") == "required"
