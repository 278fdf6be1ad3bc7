"""An open client session, which lists what a server offers and sends requests to it."""

import asyncio
from collections.abc import Callable
from typing import Any

from toolvet.client.call import Call
from toolvet.client.channel import Channel
from toolvet.client.failure import ServerError, Stage, explain
from toolvet.client.handshake import Greeting
from toolvet.config import Target
from toolvet.trace import Trace
from toolvet.wire import Cause, Json, Message, NotSent, Outcome, Replied, as_object
from toolvet.wire import revisions as spec
from toolvet.wire.headers import misuse

MAX_PAGES = 10_000


class Session:
    """A session with one server whose handshake is complete."""

    def __init__(
        self, target: Target, channel: Channel, greeting: Greeting, trace: Trace, timings: dict[str, float]
    ) -> None:
        self.target = target
        self.channel = channel
        self.trace = trace
        self.revision = greeting.revision
        self.server_info = greeting.server_info
        self.capabilities = greeting.capabilities
        self.instructions = greeting.instructions
        self.timings = timings
        """How many seconds the `start` and the `handshake` took."""
        self._run_as_tasks: set[str] = set()
        self._uncallable: dict[str, str] = {}

    @property
    def transport(self) -> str:
        return self.channel.endpoint.transport

    @property
    def closed(self) -> bool:
        return self.channel.endpoint.closed

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout_s: float | None = None,
        on_progress: Callable[[Json], None] | None = None,
    ) -> Outcome:
        """Send a request, and follow `input_required` rounds and tasks to the final reply. A timeout cancels it."""
        call = Call(self.channel, self.revision)
        params = params or {}

        def hear(notification: Message) -> None:
            is_ours = notification.params.get("progressToken") == call.context.call
            if on_progress and is_ours and notification.method == "notifications/progress":
                on_progress(notification.params)

        if on_progress:
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": call.context.call}}
        self.channel.listeners.append(hear)
        try:
            return await call.run(method, params, timeout_s or self.target.timeout_s)
        finally:
            self.channel.listeners.remove(hear)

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
        if flaw := self._uncallable.get(name):
            return NotSent(Cause.PROTOCOL, f"clients on HTTP must not call this tool: {flaw}")
        params = {"name": name, "arguments": {} if arguments is None else arguments}
        if name in self._run_as_tasks:
            params["task"] = {}
        return await self.request("tools/call", params, timeout_s=timeout_s, on_progress=on_progress)

    def failure(self, stage: Stage, cause: Cause, detail: str) -> ServerError:
        """Build a `ServerError` for this server, with secrets masked."""
        return ServerError(self.target, stage, cause, self.trace.masker.text(detail))

    def no_reply(self, outcome: Outcome) -> ServerError:
        """Build the error for a call that got no reply. It says whether the call may have taken effect."""
        cause, detail = explain(outcome)
        fate = "It was not sent." if isinstance(outcome, NotSent) else "It may have taken effect."
        return self.failure("call", cause, f"{detail}\n{fate}")

    async def list(self, method: str) -> list[Any]:
        """Return the items of every page of a list, as sent. Raises `ServerError` rather than return a partial list."""
        capability = method.partition("/")[0]
        # Many servers forget to declare the `tools` capability, so tools are always asked for.
        if capability != "tools" and capability not in self.capabilities:
            return []
        try:
            async with asyncio.timeout(self.target.timeout_s):
                items = await _all_pages(self, method, optional=self._may_lack(method, capability))
        except TimeoutError:
            silence = self.channel.silence(self.target.timeout_s)
            raise self.failure("list", silence.cause, f"{method}: {silence.detail}") from None
        if method == "tools/list" and self.revision in spec.LEGACY:
            self._run_as_tasks = {str(tool.get("name")) for tool in map(as_object, items) if _needs_task(tool)}
        elif method == "tools/list" and self.transport == "http":
            # A tool that cannot be called stays in the list, because its declaration is evidence.
            self._uncallable = {str(tool.get("name")): flaw for tool in map(as_object, items) if (flaw := misuse(tool))}
        return items

    def _may_lack(self, method: str, capability: str) -> tuple[int, ...] | None:
        """Return the error codes that mean an empty list. None means any code, for an undeclared capability."""
        if capability not in self.capabilities:
            return None
        return () if capability == "tools" else (spec.METHOD_NOT_FOUND,)


async def _all_pages(session: Session, method: str, optional: tuple[int, ...] | None) -> list[Any]:
    items: list[Any] = []
    cursors: set[str] = set()
    params = None
    for _ in range(MAX_PAGES):
        outcome = await session.channel.send(session.channel.compose(method, params, session.revision), None)
        reply = outcome.message if isinstance(outcome, Replied) else None
        if reply and reply.error and not cursors and (optional is None or reply.error.get("code") in optional):
            return []
        if reply is None or reply.error is not None:
            cause, detail = explain(outcome)
            raise session.failure("list", cause, f"{method}: {detail}")
        if not isinstance(page := reply.result.get(spec.LISTS[method]), list):
            raise session.failure("list", Cause.PROTOCOL, f'{method}: the result has no list "{spec.LISTS[method]}"')
        items += page
        if (cursor := reply.result.get("nextCursor")) is None:
            return items
        if repr(cursor) in cursors:
            raise session.failure("list", Cause.PROTOCOL, f"{method}: a cursor repeats, so the pages run in a loop")
        cursors.add(repr(cursor))
        params = {"cursor": cursor}
    raise session.failure("list", Cause.LIMIT, f"{method}: more than the limit of {MAX_PAGES:,} pages")


def _needs_task(tool: Json) -> bool:
    return as_object(tool.get("execution")).get("taskSupport") == "required"
