"""Whole commands, from the start of the process to its end: trials, an audit, and ten times the work."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.audit import write_project
from benchmarks.corpus import RELEASES, SERVERS
from benchmarks.programs import NODE, TOOLVET
from benchmarks.speed.contestants import HERE, SERVER
from benchmarks.speed.ratios import compare, interleave, show
from toolvet.trace import Sent, Trace
from toolvet.wire import Message

SCRIPT = {"steps": [{"call": "server/echo", "arguments": {"text": "tea"}}, {"say": "Done."}]}
CALLED = [{"id": "calls", "must": {"tool": "server/echo"}}]
TRIALS = 8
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


def timed(command: Sequence[object], cwd: Path, times: int = 1, **env: str) -> float:
    began = perf_counter()
    for _ in range(times):
        subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, check=True)
    return perf_counter() - began


def project(scratch: Path, servers: dict[str, Sequence[object]], **more: Any) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    entries = {
        name: {"command": str(words[0]), "args": list(map(str, words[1:])), "disposable": True}
        for name, words in servers.items()
    }
    (folder / "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": entries, **more}))
    return folder


def with_scenario(scratch: Path, server: Sequence[object]) -> Path:
    scenario = {"name": "echo", "task": "Echo.", "agent": {"script": SCRIPT}, "invariants": CALLED}
    return project(scratch, {"server": server}, scenarios=[scenario])


def trial(scratch: Path, rounds: int) -> None:
    """Eight trials in turn with the scripted agent and a server on the Python SDK, toolvet's own start included."""
    folder = with_scenario(scratch, server := [sys.executable, str(HERE / "programs/sdk_server.py")])
    (folder / "script.json").write_text(json.dumps(SCRIPT))
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"server": {"command": server[0], "args": server[1:]}}}))
    agent = [sys.executable, "-P", "-m", "toolvet.agents.scripted", "script.json"]
    contestants = {
        "bare": partial(timed, agent, folder, TRIALS, TOOLVET_MCP_CONFIG="mcp.json", TOOLVET_TASK="Echo."),
        "toolvet run": partial(timed, [*TOOLVET, "run", "--trials", TRIALS, "--jobs", 1], folder),
    }
    show(samples := interleave(contestants, min(rounds, 4)), "ms a trial", 1e3 / TRIALS)
    compare(samples, "toolvet run", "bare", at_most=1.25)


def audit(scratch: Path, rounds: int) -> None:
    """An audit of server-filesystem, against starting it and listing its tools with a bare script."""
    server = next(server for server in SERVERS if server.release.startswith("filesystem"))
    if not RELEASES[server.release].installed:
        sys.exit("this needs the corpus: python -m benchmarks.corpus.install filesystem")
    write_project(scratch, server.release, server.workspace)
    path = f"{NODE.parent}{os.pathsep}{os.environ['PATH']}"
    listing = [
        sys.executable,
        HERE / "programs/list_tools.py",
        RELEASES[server.release].entry()["command"],
        scratch / "workspace",
    ]
    contestants = {
        "start and list": partial(timed, listing, scratch, PATH=path),
        "toolvet audit": partial(timed, [*TOOLVET, "audit"], scratch, PATH=path),
    }
    show(samples := interleave(contestants, min(rounds, 5)), "ms", 1e3)
    compare(samples, "toolvet audit", "start and list", at_most=40)


def scale(scratch: Path, rounds: int) -> None:
    """Ten times the tools, the servers, the events and the trials."""

    def checking(servers: dict[str, Sequence[object]]) -> Callable[[], float]:
        timed([*TOOLVET, "lock"], folder := project(scratch, servers))
        return partial(timed, [*TOOLVET, "check"], folder)

    def reading(events: int) -> Callable[[], float]:
        with Trace.to_file(path := scratch / f"{events}.jsonl", command="proxy") as trace:
            for number in range(events):
                trace.emit(
                    Sent(at="client", sender="client", message=Message.request(number, "tools/call", {"name": "echo"}))
                )
        return partial(timed, [*TOOLVET, "trace", "show", path], scratch)

    kinds: dict[str, tuple[int, Callable[[int], Callable[[], float]]]] = {
        "tools": (500, lambda size: checking({"server": [sys.executable, "-S", "-c", MANY_TOOLS, size]})),
        "servers": (
            10,
            lambda size: checking({f"s{n}": [sys.executable, "-S", "-c", MANY_TOOLS, 1] for n in range(size)}),
        ),
        "events": (20_000, reading),
    }
    for kind, (size, prepared) in kinds.items():
        names = {f"{each:,} {kind}": each for each in (size, 10 * size)}
        compare(
            interleave({name: prepared(each) for name, each in names.items()}, min(rounds, 3)),
            *reversed(names),
            at_most=12,
        )
    few, many = (timed([*TOOLVET, "run", "--trials", trials], with_scenario(scratch, SERVER)) for trials in (100, 1000))
    print(f"  1,000 trials / 100 trials: {many / few:.2f} ({many:.0f} s and {few:.0f} s, once); target at most 12")
