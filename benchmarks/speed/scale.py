"""Ten times the work may take twelve times as long, and reading a trace no more memory."""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks.programs import TOOLVET, free_port, listening
from benchmarks.speed.clients import HttpClient
from benchmarks.speed.commands import project, timed, with_scenario
from benchmarks.speed.contestants import SERVER, toolvet_proxy
from benchmarks.speed.ratios import compare, interleave, verdict
from toolvet.core.trace import MessageSent, Trace
from toolvet.core.wire import Message

Timer = Callable[[], float]
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
MANY_TOOLS = """
import json, sys
schema = {"type": "object", "properties": {"text": {"type": "string"}}}
tools = [{"name": f"tool_{n}", "description": f"Does job {n}.", "inputSchema": schema} for n in range(int(sys.argv[1]))]
greeting = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
for request in (request for request in map(json.loads, sys.stdin) if "id" in request):
    result = {"initialize": greeting, "tools/list": {"tools": tools}}.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
"""


def scale(scratch: Path, rounds: int) -> None:
    """Ten times the tools, the servers, the events, the sessions and the trials."""
    kinds: dict[str, tuple[int, Callable[[int], Timer]]] = {
        "tools": (500, lambda size: _checking(scratch, {"server": _server_with(size)})),
        "servers": (10, lambda size: _checking(scratch, {f"s{n}": _server_with(1) for n in range(size)})),
        "events": (20_000, lambda size: partial(timed, [*TOOLVET, "trace", "show", _trace(scratch, size)], scratch)),
        "sessions": (20, lambda size: partial(_serving, scratch, size)),
    }
    for kind, (size, prepared) in kinds.items():
        timers = {f"{each:,} {kind}": prepared(each) for each in (size, 10 * size)}
        compare(interleave(timers, min(rounds, 3)), *reversed(timers), at_most=12)
    few, many = (timed([*TOOLVET, "run", "--trials", trials], with_scenario(scratch, SERVER)) for trials in (100, 1000))
    print(f"  1,000 trials / 100 trials: {many / few:.2f} (once); target at most 12: {verdict(many / few <= 12)}")


def streaming(scratch: Path, rounds: int) -> None:
    """The peak memory of reading a trace of 20,000 events, and of one of 200,000."""
    traces = [_trace(scratch, events) for events in (20_000, 200_000)]
    for command in ("show", "verify", "export"):
        small, large = (_peak_mib([*TOOLVET, "trace", command, trace]) for trace in traces)
        print(f"  trace {command:<18}{small:>10.1f} MiB, then {large:.1f} MiB")


def _server_with(tools: int) -> list[object]:
    return [sys.executable, "-S", "-c", MANY_TOOLS, tools]


def _checking(scratch: Path, servers: dict[str, Sequence[object]]) -> Timer:
    timed([*TOOLVET, "lock"], folder := project(scratch, servers))
    return partial(timed, [*TOOLVET, "check"], folder)


def _trace(scratch: Path, events: int) -> Path:
    with Trace.to_file(path := scratch / f"{events}.jsonl", command="proxy") as trace:
        for number in range(events // 2):
            call = Message.request(number, "tools/call", {"name": "echo"})
            trace.emit(MessageSent(at="client", sender="client", message=call))
            trace.emit(MessageSent(at="client", sender="server", message=call.reply({"content": []})))
    return path


def _serving(scratch: Path, sessions: int) -> float:
    """All at once, each with a server of its own and 50 calls."""

    async def serve_all() -> None:
        await asyncio.gather(*(HttpClient(port).calls_a_second(50, in_flight=1) for _ in range(sessions)))

    with listening(toolvet_proxy(scratch, policy=True, port=(port := free_port())), port):
        began = perf_counter()
        asyncio.run(serve_all())
        return perf_counter() - began


def _peak_mib(command: Sequence[object]) -> float:
    """Started by a small process, since a child's peak counts its parent's memory too."""
    return int(subprocess.check_output([sys.executable, "-S", "-c", PEAK_KIB, *map(str, command)])) / 1024
