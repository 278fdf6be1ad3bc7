"""Clients that cost little, and that check every reply: a fast refusal must not pass for a fast call."""

import asyncio
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from time import perf_counter

from benchmarks.programs import running

REVISION = "2025-11-25"
_GREETING = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "speed", "version": "1"}}
_numbers = count(1)


def _message(method: str, params: object = None, **others: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **others, "method": method} | ({"params": params} if params else {})).encode()


def _opening() -> list[bytes]:
    return [
        _message("initialize", _GREETING, id=next(_numbers)),
        _message("notifications/initialized"),
        _message("tools/list", id=next(_numbers)),
    ]


def echo(tool: str = "echo") -> tuple[bytes, bytes]:
    """A call, and what its reply must hold. No two are alike, so that no cache can answer for a check."""
    number = next(_numbers)
    text = f"hello {number}"
    return _message("tools/call", {"name": tool, "arguments": {"text": text}}, id=number), text.encode()


def big(size: int) -> tuple[bytes, bytes]:
    return _message("tools/call", {"name": "big", "arguments": {"size": size}}, id=next(_numbers)), b"lazy dog"


def _check(reply: bytes, expected: bytes) -> None:
    if expected not in reply or b'"error"' in reply[:200] or b"blocked" in reply[:200]:
        raise RuntimeError(f"expected {expected!r}, got {reply[:500]!r}")


class StdioClient:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        for message in _opening():
            self._write(message)
            if b'"id"' in message:
                _check(process.stdout.readline(), b'"result"')

    def round_trip_s(self, request: bytes, expected: bytes) -> float:
        began = perf_counter()
        self._write(request)
        reply = self.process.stdout.readline()
        took = perf_counter() - began
        _check(reply, expected)
        return took

    def _write(self, message: bytes) -> None:
        self.process.stdin.write(message + b"\n")
        self.process.stdin.flush()


@contextmanager
def stdio_client(command: Sequence[object]) -> Iterator[StdioClient]:
    with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=2**20) as process:
        yield StdioClient(process)


class HttpClient:
    """One legacy session, over as many connections as there are calls in flight."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._session = ""

    async def calls_a_second(self, calls: int, in_flight: int) -> float:
        connections = [await asyncio.open_connection("127.0.0.1", self._port) for _ in range(in_flight)]
        for message in () if self._session else _opening():
            await self._post(*connections[0], message)
        work = iter([echo() for _ in range(calls)])

        async def keep_calling(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            for request, expected in work:
                _check(await self._post(reader, writer, request), expected)
            writer.close()

        began = perf_counter()
        await asyncio.gather(*(keep_calling(*each) for each in connections))
        return calls / (perf_counter() - began)

    async def _post(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, body: bytes) -> bytes:
        writer.write(
            f"POST /server/mcp HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\nContent-Type: application/json\r\n"
            f"Accept: application/json, text/event-stream\r\n"
            f"{self._session}Content-Length: {len(body)}\r\n\r\n".encode()
            + body
        )
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if not self._session:
            self._session = f"Mcp-Session-Id: {headers['mcp-session-id']}\r\nMCP-Protocol-Version: {REVISION}\r\n"
        if "content-length" in headers:
            return await reader.readexactly(int(headers["content-length"]))
        chunks = []
        while size := int(await reader.readline(), 16):
            chunks.append(await reader.readexactly(size + 2))
        await reader.readline()
        return b"".join(chunks)
