"""Whole commands, from the start of the process to its end: trials, and an audit."""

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
from benchmarks.programs import NODE, ROOT, TOOLVET, free_port, listening
from benchmarks.speed.contestants import HERE
from benchmarks.speed.ratios import compare, interleave, show

SCRIPT = {"steps": [{"call": "server/echo", "arguments": {"text": "tea"}}, {"say": "Done."}]}
CALLED = [{"id": "calls", "must": {"tool": "server/echo"}}]
TRIALS = 8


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


def replay(scratch: Path, rounds: int) -> None:
    """Eight replayed trials in turn with an agent and a server on the Python SDKs, toolvet's own start included.

    Alone, the agent talks to the same server and to a loopback model that answers at once.
    """
    server = [sys.executable, str(HERE / "programs/sdk_server.py")]
    agent = [str(ROOT / ".cache/frameworks/bin/python"), str(ROOT / "examples/agents/with_openai_agents.py")]
    url = f"http://127.0.0.1:{(port := free_port())}/v1"
    env = {"MODEL": "scripted", "OPENAI_API_KEY": "fake-key-for-benchmarks"}
    scenario = {"name": "echo", "task": "Echo.", "model": {"url": url}, "invariants": CALLED}
    scenario["agent"] = {"command": agent[0], "args": agent[1:], "env": env}
    folder = project(scratch, {"server": server}, scenarios=[scenario])
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"server": {"command": server[0], "args": server[1:]}}}))
    env |= {"OPENAI_BASE_URL": url, "TOOLVET_MCP_CONFIG": "mcp.json", "TOOLVET_TASK": "Echo."}
    replayed = [*TOOLVET, "run", "--replay", "recordings", "--trials", TRIALS, "--jobs", 1]
    contestants: dict[str, Callable[[], float]] = {
        "bare": lambda: timed(agent, folder, TRIALS, **env),
        "toolvet run --replay": partial(timed, replayed, folder),
    }
    with listening([sys.executable, HERE / "programs/model.py", port], port):
        timed([*TOOLVET, "run", "--record", "recordings"], folder)
        show(samples := interleave(contestants, min(rounds, 4)), "ms a trial", 1e3 / TRIALS)
    compare(samples, "toolvet run --replay", "bare", at_most=1.25)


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
        "toolvet audit": partial(timed, [*TOOLVET, "audit", "--timer-wait", "0"], scratch, PATH=path),
    }
    show(samples := interleave(contestants, min(rounds, 5)), "ms", 1e3)
    compare(samples, "toolvet audit", "start and list", at_most=20)
