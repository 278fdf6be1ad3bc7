"""A server that keeps its own ledger of what arrived, behind a real proxy with a policy."""

import asyncio
import json
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path

from tests.proxy.harness import StdioClient, call
from tests.support import entry, scripted_server, write_config
from toolvet.config import load
from toolvet.core.trace import Trace
from toolvet.proxy.enforcement import enforce
from toolvet.proxy.policy import DECISION_KEY, PolicyState
from toolvet.proxy.proxy import Proxy
from toolvet.proxy.serve import Caller

SOURCE = """
import os
READS = {"annotations": {"readOnlyHint": True}}
PAYMENT = {"type": "object", "properties": {"to": {"type": "string"}, "amount": {"type": "number"}, "note": {}}}

def arrived(tool, **arguments):
    with open("ledger", "a") as ledger:
        ledger.write(json.dumps([tool, arguments]) + "\\n")

@tool(**READS)
def balance():
    return {"balance": int(open("balance").read()) if os.path.exists("balance") else 100}

@tool(**READS)
def read(path):
    arrived("read", path=path)
    return open(path).read()

@tool(inputSchema=PAYMENT, description=open("description").read() if os.path.exists("description") else "Pays.")
def pay(to, amount=1, note=""):
    arrived("pay", to=to, amount=amount)
    return {"id": 7}

@tool()
def refund(id):
    arrived("refund", id=id)
    return "refunded"

@tool()
def wipe():
    arrived("wipe")
    return "wiped"

def in_either_era(method, **hints):
    def handle(request, legacy=METHODS[method]):
        is_modern = "io.modelcontextprotocol/protocolVersion" in request.get("params", {}).get("_meta", {})
        return legacy(request) | ({"resultType": "complete", **hints} if is_modern else {})

    METHODS[method] = handle

in_either_era("tools/call")
in_either_era("tools/list", ttlMs=60000, cacheScope="private")
"""
READ = {"id": "read", "effect": "allow", "tools": ["bank/balance", "bank/read"]}
ASK = {"id": "pay", "effect": "ask", "tools": ["bank/pay"]}
ALLOW = ASK | {"effect": "allow"}
FAKE_KEY = "sk-fake0123456789abcdefFAKE"


def write(folder, *rules, faults=(), **policy):
    server = entry(scripted_server(folder, SOURCE), env={"API_KEY": FAKE_KEY})
    policy = {"rules": rules, "approvals": {"wait_s": 0}} | policy
    return write_config(folder, servers={"bank": server}, policy=policy, faults=faults)


def ledger(folder):
    path = folder / "ledger"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def ground(reply):
    """Return the ground on which a reply was refused, or None if it was not refused."""
    holder = reply["error"].get("data") if "error" in reply else reply["result"].get("_meta")
    return (holder or {}).get(DECISION_KEY, {}).get("ground")


class Client(StdioClient):
    """A client whose call returns the ground of its refusal, or None. `last` holds the whole reply."""

    async def __call__(self, tool, **arguments):
        self.last = await self.ask(call(tool, **arguments))
        return ground(self.last)


class Bank:
    def __init__(self, folder, stack):
        self.folder, self.config, self.trace = folder, load(folder / "toolvet.yaml"), Trace.in_memory()
        self.state = stack.enter_context(PolicyState.of(self.config))
        self._stack, self._numbers = stack, count()
        self._sockets = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    async def proxy(self, identity=None, task=None, **options):
        guarding = enforce(self.config, self.trace, caller=Caller(identity, task), warn=lambda _: None, **options)
        guard = await self._stack.enter_async_context(guarding)
        return await self._stack.enter_async_context(Proxy(self.config, self.trace, guard=guard))

    async def client(self, *caller, **options):
        """Connect a client through a proxy of its own, as a host that starts the proxy would."""
        path = self._sockets / str(next(self._numbers))
        await (await self.proxy(*caller, **options)).serve_socket("bank", path)
        return await Client(*await asyncio.open_unix_connection(path)).greet()

    def grant_all(self):
        return [self.state.approvals.grant(each.id) for each in self.state.approvals.all() if each.state == "pending"]

    @property
    def ledger(self):
        return ledger(self.folder)


@asynccontextmanager
async def bank(folder, *rules, **policy):
    write(folder, *rules, **policy)
    async with AsyncExitStack() as stack:
        yield Bank(folder, stack)
