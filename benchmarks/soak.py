"""Do memory and descriptors stay flat? python -m benchmarks.soak [--calls N] [--sessions N]

One HTTP proxy with its policy and its trace serves many sessions at once, each with a server of its own. All along,
some clients vanish in mid-call and some never read their reply.
"""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path
from time import perf_counter

import uvloop

from benchmarks.corpus.isolation import isolate
from benchmarks.programs import free_port, listening
from benchmarks.speed.contestants import toolvet_proxy

STAGES = 10
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}


class Client:
    def __init__(self, port: int) -> None:
        self.port, self.session, self.last_id = port, "", 0

    async def open(self) -> "Client":
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        head = await self.ask("initialize", GREETING)
        self.session = next(line for line in head.split("\r\n") if line.lower().startswith("mcp-session-id")) + "\r\n"
        return self

    def request(self, method: str, params: object) -> bytes:
        self.last_id += 1
        body = json.dumps({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        head = f"POST /server/mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n{self.session}"
        return f"{head}Accept: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def ask(self, method: str, params: object) -> str:
        self.writer.write(self.request(method, params))
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        body = await self.reader.readexactly(int(head.lower().partition("content-length:")[2].split()[0]))
        if b'"result"' not in body or b'"isError":true' in body:
            raise RuntimeError(f"a call failed: {body[:300]!r}")
        return head

    async def work(self, calls: int, misbehaves: bool) -> None:
        if misbehaves:
            rude = [(await asyncio.open_connection("127.0.0.1", self.port))[1] for _ in range(2)]
            for writer in rude:
                writer.write(self.request("tools/call", {"name": "big", "arguments": {"size": 300_000}}))
            rude[0].transport.abort()
        for _ in range(calls):
            await self.ask("tools/call", {"name": "echo", "arguments": {"text": "tea"}})
        if misbehaves:
            rude[1].transport.abort()


async def soak(port: int, pid: int, calls: int, sessions: int) -> None:
    clients = [await Client(port).open() for _ in range(sessions)]
    print(f"{'calls':>10} {'MiB':>8} {'descriptors':>12} {'calls a second':>15}")
    for stage in range(1, STAGES + 1):
        began = perf_counter()
        await asyncio.gather(
            *(client.work(calls // STAGES // sessions, n % 10 == 0) for n, client in enumerate(clients))
        )
        rate = calls / STAGES / (perf_counter() - began)
        await asyncio.sleep(0.5)
        memory = int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024
        descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        print(
            f"{stage * calls // STAGES:10,} {memory:8.1f} {descriptors:12} {rate:15,.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=200)
    asked = parser.parse_args()
    isolate()
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as scratch,
        listening(toolvet_proxy(Path(scratch), policy=True, port=port), port) as proxy,
    ):
        uvloop.run(soak(port, proxy.pid, asked.calls, asked.sessions))


if __name__ == "__main__":
    main()
