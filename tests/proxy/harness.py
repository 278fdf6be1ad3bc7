"""Test helpers: a proxy in front of a server that logs what it receives, and clients that show every byte."""

import asyncio
import json
import re
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from pathlib import Path

import aiohttp

from tests.support import TOOLVET, entry, scripted_server, wait_until, write_config
from toolvet.config import load
from toolvet.core.trace import Trace
from toolvet.core.wire import headers as mirrored
from toolvet.core.wire.framing import EventFramer
from toolvet.core.wire.message import Message
from toolvet.proxy.proxy import Proxy

TIMEOUT_S = 60
MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
SAVED = {"id": 7, "title": "Tea", "items": [1, 2, 3, 4]}

# It logs each line that it gets. `hang` never replies, and `say` writes whatever it is given.
LEDGER_SERVER = f"""
import os

def receive():
    line = sys.stdin.buffer.readline()
    with open("ledger", "ab") as ledger:
        ledger.write(line)
    try:
        return json.loads(line) if line else None
    except ValueError:
        return {{}}

@tool()
def save():
    "Saves."
    return {SAVED}

@tool()
def pid():
    return os.getpid()

@tool()
def die():
    print("out of tea", file=sys.stderr, flush=True)
    os._exit(3)

on("hang")(lambda request: None)
on("logging/setLevel")(lambda request: {{}})
on("say")(lambda request: write(request["params"]["raw"].encode()))
"""
_ids = count(1000)


def request(method, params=None, id=None):
    return {"jsonrpc": "2.0", "id": next(_ids) if id is None else id, "method": method, "params": params or {}}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def call(tool, id=None, meta=None, **arguments):
    return request("tools/call", {"name": tool, "arguments": arguments} | ({"_meta": meta} if meta else {}), id)


def initialize(revision="2025-11-25"):
    about = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    return request("initialize", {"protocolVersion": revision, **about})


def text_of(reply):
    return reply["result"]["content"][0]["text"]


def encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


async def eventually(condition):
    async with asyncio.timeout(TIMEOUT_S):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


class StdioClient:
    """A client on stdio's framing."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, *messages):
        self.writer.write(b"".join(encoded(message) + b"\n" for message in messages))

    async def line(self):
        return await asyncio.wait_for(self.reader.readline(), TIMEOUT_S)

    async def receive(self):
        return json.loads(await self.line())

    async def ask(self, message):
        self.send(message)
        return await self.receive()

    async def greet(self, revision="2025-11-25"):
        assert "result" in await self.ask(initialize(revision))
        self.send(notification("notifications/initialized"))
        return self


class HttpClient:
    """A client on Streamable HTTP, in either era."""

    def __init__(self, http, url):
        self.http, self.url, self.headers = http, url, {}

    async def post(self, message, **headers):
        parsed = Message.parse(encoded(message))
        own = mirrored.build_headers(parsed) if MODERN.keys() & parsed.meta.keys() else self.headers
        usual = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        given = usual | own | {name.replace("_", "-"): value for name, value in headers.items()}
        return await self.http.post(self.url, data=parsed.raw, headers=given)

    async def get(self, **headers):
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        return await self.http.get(self.url, headers={"accept": "text/event-stream"} | self.headers | given)

    async def ask(self, message):
        return (await messages_of(await self.post(message)))[-1]

    async def greet(self, revision="2025-11-25"):
        response = await self.post(initialize(revision))
        await response.read()
        self.headers = {"mcp-session-id": response.headers["mcp-session-id"], "mcp-protocol-version": revision}
        assert (await self.post(notification("notifications/initialized"))).status == 202
        return self


async def events_of(response):
    framer = EventFramer()
    while chunk := await response.content.readany():
        for event in framer.feed(chunk):
            if event.data:
                yield event


async def messages_of(response):
    if response.content_type == "application/json":
        return [await response.json()]
    return [json.loads(event.data) async for event in events_of(response)]


class ProxyHarness:
    def __init__(self, folder, proxy, trace, sockets, http):
        self.folder, self.proxy, self.trace = folder, proxy, trace
        self.listener = None
        self._sockets, self._http = sockets, http

    async def lines(self, server="s"):
        path = Path(self._sockets) / str(next(_ids))
        await self.proxy.serve_socket(server, path)
        return StdioClient(*await asyncio.open_unix_connection(path, limit=2**26))

    async def http(self, server="s"):
        self.listener = self.listener or await self.proxy.listen()
        return HttpClient(self._http, self.listener.url(server))

    def ledger(self):
        """The lines that reached the server."""
        path = self.folder / "ledger"
        return path.read_bytes().splitlines() if path.exists() else []

    def runs(self, tool="save"):
        return sum(Message.parse(line).tool == tool for line in self.ledger())

    def events(self, kind):
        return [event for event in self.trace.events if isinstance(event, kind)]


@asynccontextmanager
async def proxy_harness(folder, source="", *, servers=None, faults=(), trace=None, **options):
    servers = {"s": entry(scripted_server(folder, LEDGER_SERVER + source))} if servers is None else servers
    config, trace = load(write_config(folder, servers=servers, faults=faults)), trace or Trace.in_memory()
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as sockets:
        async with (
            Proxy(config, trace, **options) as proxy,
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S)) as http,
        ):
            yield ProxyHarness(folder, proxy, trace, sockets, http)


@contextmanager
def serving(*words, cwd=None):
    """The real command on a free port. Gives its process and its base URL."""
    command = [*TOOLVET, words[0], "--listen", "127.0.0.1:0", *map(str, words[1:])]
    with tempfile.TemporaryFile("a+") as log, subprocess.Popen(command, cwd=cwd, stderr=log) as process:

        def said():
            log.seek(0)
            return log.read()

        try:
            wait_until(lambda: "serving" in said() or process.poll() is not None)
            address = re.search(r"http://127.0.0.1:\d+", said())
            assert address, said()
            yield process, address[0]
        finally:
            process.terminate()
            process.wait()
        assert "\nTraceback" not in said(), said()  # A server's own log is indented, or has its name in front.
