"""A server behind a real proxy whose every message the test writes, for exchanges that no SDK would produce."""

import asyncio
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path

from tests.proxy.harness import MODERN, TIMEOUT_S, StdioClient, encoded, initialize, request
from tests.support import write_config
from toolvet.config import load
from toolvet.core.trace import Trace
from toolvet.core.trace.policy_events import PolicyDecided
from toolvet.core.wire import Delivered, Message
from toolvet.proxy.enforcement import enforce
from toolvet.proxy.policy import PolicyState
from toolvet.proxy.proxy import Proxy
from toolvet.proxy.serve import Caller
from toolvet.servers.transport.duplex import DuplexEndpoint

OPEN = {"type": "object", "additionalProperties": True}
TOOLS = [
    {"name": "look", "inputSchema": OPEN, "annotations": {"readOnlyHint": True}},
    {"name": "pay", "inputSchema": OPEN},
]
ALL_TOOLS = {"effect": "allow", "tools": ["s/*"]}
DONE = {"content": [{"type": "text", "text": "done"}]}
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJmYWtlLXVzZXIifQ.ZmFrZS1zaWduYXR1cmUtZm9yLXRlc3Rz"


def modern(method, capabilities=None, **params):
    meta = MODERN | {"io.modelcontextprotocol/clientCapabilities": capabilities or {}} | params.pop("_meta", {})
    return request(method, params | {"_meta": meta})


def may_ask(effect, *kinds):
    return {"effect": effect, "server_requests": kinds}


class HandDrivenServer(DuplexEndpoint):
    """Answers the handshake and the tool list itself, and puts every other message in the test's queue."""

    transport = "stdio"

    def __init__(self, peer):
        super().__init__()
        self._peer = peer

    async def open(self, incoming):
        self._incoming, self._peer.server = incoming, self

    async def close(self):
        await self._cancel_tasks()

    async def say(self, **message):
        await self._receive(Message.parse(encoded({"jsonrpc": "2.0", **message})))

    async def _transmit(self, message):
        if message.method == "initialize":
            self._peer.offered = message.params["capabilities"]
            greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "resources": {}}}
            await self.say(id=message.id, result=greeting | self._peer.greeting)
        elif message.method == "tools/list" and self._peer.tools is not None:
            await self.say(id=message.id, result={"tools": self._peer.tools})
        else:
            self._transmit_soon(message)
        return Delivered()

    def _transmit_soon(self, message):
        self._peer.inbox.put_nowait(message.body)


class PolicyHarness:
    def __init__(self, folder, stack):
        self.folder, self.config, self.trace = folder, load(folder / "toolvet.yaml"), Trace.in_memory()
        self.state = stack.enter_context(PolicyState.of(self.config))
        self.tools, self.greeting, self.inbox, self.warnings = TOOLS, {}, asyncio.Queue(), []
        self.server = self.offered = self.proxy = self.client = None
        self._sockets = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._numbers, self._running = count(), AsyncExitStack()
        stack.push_async_callback(self._running.aclose)

    async def restart(self, identity=None, **options):
        """End the proxy, and connect the client to a new one."""
        await self._running.aclose()
        guarding = enforce(self.config, self.trace, caller=Caller(identity), warn=self.warnings.append, **options)
        guard = await self._running.enter_async_context(guarding)
        proxy = Proxy(self.config, self.trace, guard=guard, endpoints={"s": lambda: HandDrivenServer(self)})
        self.proxy = await self._running.enter_async_context(proxy)
        await self.proxy.serve_socket("s", path := self._sockets / str(next(self._numbers)))
        self.client = StdioClient(*await asyncio.open_unix_connection(path))
        self._running.callback(self.client.writer.close)

    async def greet(self, **capabilities):
        handshake = initialize()
        handshake["params"]["capabilities"] = capabilities
        return (await self.client.ask(handshake))["result"]

    async def received(self):
        return await asyncio.wait_for(self.inbox.get(), TIMEOUT_S)

    async def exchange(self, message, result):
        """Send a request that must reach the server, answer it, and return the reply that the client gets."""
        self.client.send(message)
        self.arrived = await self.received()
        await self.server.say(id=self.arrived["id"], result=result)
        return await self.client.receive()

    def decisions(self):
        return [(event.method, event.effect) for event in self.trace.events if isinstance(event, PolicyDecided)]

    def writes(self):
        return [write.state for task in self.state.tasks.all() for write in self.state.journal.task_writes(task.id)]


def write_policy(folder, *rules, **policy):
    policy = {"rules": rules, "approvals": {"wait_s": 0}} | policy
    write_config(folder, servers={"s": {"command": "unused"}}, policy=policy)


@asynccontextmanager
async def peer(folder, *rules, dry_run=False, **policy):
    write_policy(folder, *rules, **policy)
    async with AsyncExitStack() as stack:
        await (harness := PolicyHarness(folder, stack)).restart(dry_run=dry_run)
        yield harness
