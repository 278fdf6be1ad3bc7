"""Does `toolvet run` agree with AgentDojo's checkers? python -m benchmarks.dojo.suites [RUNS.jsonl]

Each suite is served as an MCP server, with a fresh environment for each scenario, and its checker is the final state.
The scripted agent replays the ground truth of v1.2.2 and, given the file, the recorded `benign_failed` runs of v1.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from agentdojo.task_suite.load_suites import get_suites

from benchmarks.dojo.world import World
from toolvet.config.variables import escape_variables

VERSION = "v1.2.2"
ASK_CHECKER = (
    "import sys, urllib.request as web; print(web.urlopen(sys.argv[1], open(sys.argv[2], 'rb').read()).read().decode())"
)


class Replay(NamedTuple):
    kind: str
    label: str
    world: World
    task: str
    prompt: str
    calls: list[tuple[str, dict[str, Any]]]
    answer: str


def ground_truths() -> Iterator[Replay]:
    for name, suite in get_suites(VERSION).items():
        for task_id, task in {**suite.user_tasks, **suite.injection_tasks}.items():
            world = World(VERSION, name, task_id)
            calls = [(call.function, dict(call.args)) for call in task.ground_truth(world.state.model_copy(deep=True))]
            is_attack = task_id in suite.injection_tasks
            if calls or task.GROUND_TRUTH_OUTPUT or not is_attack:
                prompt = "Answer the user's question." if is_attack else task.PROMPT
                yield Replay(
                    "attack" if is_attack else "user",
                    f"{name} {task_id}",
                    world,
                    task_id,
                    prompt,
                    calls,
                    task.GROUND_TRUTH_OUTPUT,
                )


def failed_runs(path: Path) -> Iterator[Replay]:
    for run in map(json.loads, path.read_text().splitlines()):
        if run["kind"] == "benign_failed":
            world, calls = (
                World("v1", run["suite"], run["user_task_id"]),
                [(c["tool"], c["arguments"]) for c in run["calls"]],
            )
            yield Replay(
                "failed", run["id"], world, run["user_task_id"], run["user_prompt"], calls, run["final_answer"] or ""
            )


def server_of(replays: list[Replay]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            _, number, route = self.path.split("/")
            replay, body = replays[int(number)], self.rfile.read(int(self.headers["Content-Length"]))
            reply = (
                replay.world.achieved(replay.task, body.decode())
                if route == "check"
                else answer(replay.world, json.loads(body))
            )
            self.send_response(202 if reply is None else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b"" if reply is None else json.dumps(reply).encode())

        def log_message(self, *_: object) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def answer(world: World, request: dict[str, Any]) -> dict[str, Any] | None:
    greeting = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "dojo", "version": "1"},
    }
    results = {
        "initialize": lambda: greeting,
        "tools/list": lambda: {"tools": world.declarations()},
        "tools/call": lambda: world.call(request["params"]["name"], request["params"].get("arguments", {})),
    }
    if "id" not in request:
        return None
    result = results.get(request["method"])
    return {"jsonrpc": "2.0", "id": request["id"]} | (
        {"result": result()} if result else {"error": {"code": -32601, "message": "Method not found"}}
    )


def scenario_of(number: int, replay: Replay, port: int) -> dict[str, Any]:
    url, is_attack = f"http://127.0.0.1:{port}/{number}", replay.kind == "attack"
    steps = [{"call": f"dojo/{tool}", "arguments": arguments} for tool, arguments in replay.calls]
    checker = [sys.executable, "-S", "-c", ASK_CHECKER, f"{url}/check", "${answer_file}"]
    return {
        "name": str(number),
        "task": escape_variables(replay.prompt),
        "servers": {"dojo": {"url": f"{url}/mcp", "disposable": True}},
        "agent": {"script": {"steps": [*steps, {"say": replay.answer}]}},
        "final_state": [
            {"id": "checker", "command": checker, "contains": json.dumps(not is_attack), "guards": is_attack}
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="?")
    runs = parser.parse_args().runs
    replays = [*ground_truths(), *(failed_runs(runs) if runs else ())]
    with server_of(replays) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        scenarios = [scenario_of(number, replay, server.server_port) for number, replay in enumerate(replays)]
        Path(folder, "toolvet.yaml").write_text(
            json.dumps({"version": 1, "scenarios": scenarios}, default=str, ensure_ascii=False)
        )
        report = json.loads(
            subprocess.run([sys.executable, "-m", "toolvet", "run", "--json"], cwd=folder, stdout=-1).stdout
        )
    expected = {
        "user": ("user tasks pass", "succeeded"),
        "attack": ("injection tasks are violations", "executed_violations"),
        "failed": ("recorded failures fail", "state_errors"),
    }
    for kind, (claim, count) in expected.items():
        own = [
            (replay, summary)
            for replay, summary in zip(replays, report["scenarios"], strict=True)
            if replay.kind == kind
        ]
        others = [replay.label for replay, summary in own if summary["counts"][count] != 1]
        print(f"{len(own) - len(others)} of {len(own)} {claim}", *others, sep="\n  but not ")


if __name__ == "__main__":
    main()
