"""Send the client's messages through a chain of stages to one endpoint, and answer the server's requests."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from toolvet import __version__
from toolvet.core.trace import RecordStage, Trace
from toolvet.core.wire import (
    Cause,
    Context,
    Delivered,
    Endpoint,
    Id,
    Json,
    Message,
    MessageKind,
    Outcome,
    Replied,
    Stage,
    Unknown,
    chain,
)
from toolvet.core.wire import revisions as spec
from toolvet.servers.client.answers import AnswerFunction, answer_request, capabilities_for

CLIENT_INFO = {"name": "toolvet", "version": __version__}


class Channel:
    """The message exchange under a client session. It numbers requests and records both directions in the trace."""

    def __init__(
        self,
        server: str,
        endpoint: Endpoint,
        trace: Trace,
        answers: Mapping[str, AnswerFunction],
        stages: Sequence[Stage],
    ) -> None:
        self.endpoint = endpoint
        self.answers = answers
        self.extensions: Json = {spec.TASKS_EXTENSION: {}}
        self.id = os.urandom(4).hex()
        self.listeners: list[Callable[[Message], None]] = []
        """Each listener is called with every notification from the server."""
        self.last_unexpected: Message | None = None
        self.call_timeouts: set[asyncio.Timeout] = set()
        """The timeouts of the calls in progress. They stand still while the client works out an answer."""
        self._server = server
        self._trace = trace
        self._request_ids = count(1)
        self._call_ids = count(1)
        self._open_requests: dict[Id | None, asyncio.Timeout] = {}
        self._retyped_ids: dict[Id | None, Unknown] = {}
        self._to_server = chain([*stages, RecordStage(trace, at="server")], endpoint.send)
        self._to_client = chain([RecordStage(trace, at="server", sender="server")], self._respond)

    def new_context(self) -> Context:
        return Context(server=self._server, session=self.id, call=f"c{next(self._call_ids)}", emit=self._trace.emit)

    def build_request(self, method: str, params: Json | None, revision: str | None) -> Message:
        """Build a request with the next id. In a modern revision, add the `_meta` that every request must carry."""
        if revision in spec.MODERN:
            meta = {
                spec.META_VERSION: revision,
                spec.META_CLIENT: CLIENT_INFO,
                spec.META_CAPABILITIES: capabilities_for(self.answers) | {"extensions": self.extensions},
            }
            params = {**(params or {}), "_meta": meta | (params or {}).get("_meta", {})}
        return Message.request(next(self._request_ids), method, params)

    async def send(self, message: Message, timeout_s: float | None, context: Context | None = None) -> Outcome:
        try:
            async with asyncio.timeout(timeout_s) as timeout:
                if message.kind is MessageKind.REQUEST:
                    self._open_requests[message.id] = timeout
                return await self._to_server(message, context or self.new_context())
        except TimeoutError:
            return self._retyped_ids.pop(message.id, None) or self.timeout_outcome(timeout_s or 0)
        finally:
            self._open_requests.pop(message.id, None)

    @contextmanager
    def listening(self, listener: Callable[[Message], None]) -> Iterator[None]:
        """Call the listener with each notification from the server until the block ends."""
        self.listeners.append(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)

    def timeout_outcome(self, waited_s: float) -> Unknown:
        """Describe a timeout, with the last unexpected message and the end of the server's stderr if there are any."""
        detail = f"no reply within {waited_s:g} s"
        if self.last_unexpected:
            detail += f"\n  instead it sent: {self.last_unexpected.raw[:200].decode(errors='replace')}"
        stderr_tail = getattr(self.endpoint, "stderr_tail", str)
        return Unknown(Cause.TIMEOUT, detail + stderr_tail())

    async def answer(self, method: str, params: Json) -> Json | None:
        """Answer a server's request. The time that a person takes for that does not count against the server."""
        now = asyncio.get_running_loop().time
        left_s = {each: when - now() for each in self.call_timeouts if (when := each.when()) and not each.expired()}
        for timeout in left_s:
            timeout.reschedule(None)
        try:
            return await answer_request(self.answers, method, params)
        finally:
            for timeout in left_s.keys() & self.call_timeouts:
                timeout.reschedule(now() + left_s[timeout])

    async def receive(self, message: Message) -> Outcome:
        return await self._to_client(message, self.new_context())

    async def _respond(self, message: Message, _: Context) -> Outcome:
        if message.kind is MessageKind.REQUEST:
            result = await self.answer(message.method or "", message.params)
            if result is None:
                return Replied(message.error_reply(spec.METHOD_NOT_FOUND, "This client does not offer that."))
            return Replied(message.reply(result))
        if message.kind is MessageKind.NOTIFICATION:
            for listener in self.listeners:
                listener(message)
        else:
            self.last_unexpected = message
            self._end_request_with_retyped_id(message)
        return Delivered()

    def _end_request_with_retyped_id(self, reply: Message) -> None:
        """Stop waiting for a request whose id came back in another type, as "2" for 2. No other reply will follow."""
        if reply.kind is not MessageKind.RESPONSE:
            return
        for request_id, timeout in self._open_requests.items():
            if reply.id != request_id and str(reply.id) == str(request_id) and not timeout.expired():
                sent, returned = json.dumps(request_id), json.dumps(reply.id)
                detail = f"the server answered the id {sent} with the id {returned}. A reply must keep the id's type."
                self._retyped_ids[request_id] = Unknown(Cause.PROTOCOL, detail)
                timeout.reschedule(0)
