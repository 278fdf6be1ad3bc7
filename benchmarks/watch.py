"""One `toolvet watch --once` over many trivial HTTP servers, some of which hang. Target: twice the timeout.

python -m benchmarks.watch [--servers 100] [--hanging 10] [--timeout 2] [--runs 5]
"""

import argparse
import asyncio
import json
import socket
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from aiohttp import web

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "trivial", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "hello", "description": "Greets.", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "hello"}]},
}


async def answer(request: web.Request) -> web.Response:
    message = await request.json()
    if request.match_info["kind"] == "hanging":
        await asyncio.Event().wait()
    if "id" not in message:
        return web.Response(status=202)
    result = RESULTS.get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    return web.json_response({"jsonrpc": "2.0", "id": message["id"], **reply})


async def serve(runner: web.AppRunner, kind: str) -> str:
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/{kind}"


async def watch_once(folder: str, expected: Counter[str]) -> float:
    began = time.perf_counter()
    command = sys.executable, "-m", "toolvet", "watch", "--once", "--json"
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=asyncio.subprocess.PIPE)
    printed, _ = await process.communicate()
    seconds = time.perf_counter() - began
    found = Counter(summary["last"]["health"] for summary in json.loads(printed)["history"])
    if found != expected:
        sys.exit(f"it found {dict(found)}, where {dict(expected)} is true")
    return seconds


async def measure(servers: int, hanging: int, timeout: float, runs: int) -> list[float]:
    app = web.Application()
    app.router.add_post("/{kind}", answer)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    urls = [await serve(runner, "hanging" if number >= servers - hanging else "sound") for number in range(servers)]
    entries = {f"s{n}": {"url": url, "timeout_s": timeout, "probes": [{"tool": "hello"}]} for n, url in enumerate(urls)}
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": entries}))
            return [await watch_once(folder, Counter(up=servers - hanging, down=hanging)) for _ in range(runs)]
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"servers": 100, "hanging": 10, "timeout": 2.0, "runs": 5}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    asked = parser.parse_args()
    seconds = asyncio.run(measure(**vars(asked)))
    ratio = median(seconds) / asked.timeout
    print(f"{asked.servers} servers, {asked.hanging} hanging, timeout {asked.timeout:g} s")
    print(f"median {median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}): {ratio:.2f} times the timeout")
    sys.exit(ratio > 2)


if __name__ == "__main__":
    main()
