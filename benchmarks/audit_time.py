"""Time the audit of large servers against starting and listing them: python -m benchmarks.audit_time [NAME...]

The first server has 100 tools and starts almost at once, which makes its ratio the hardest. Names add servers of
`services.json`. Both commands are timed whole, and the audit does not wait for timers.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.audit import toolvet
from benchmarks.corpus import SERVICES, isolate
from benchmarks.programs import NODE

HUNDRED_TOOLS = {
    "command": sys.executable,
    "args": [str(Path(__file__).with_name("hundred_tools_server.py"))],
    "env": {"API_TOKEN": "fake-token-0123456789abcdef"},
}


def seconds(folder: Path, *words: str) -> tuple[float, dict[str, Any]]:
    started = perf_counter()
    report = toolvet(folder, *words)
    return perf_counter() - started, report


def measure(name: str, entry: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": {"server": entry}}))
        listing_s = sorted(seconds(folder, "tools", "server")[0] for _ in range(3))[1]
        audit_s, report = seconds(folder, "audit")
    tools, calls = len(report["observed"]), report["audits"][0]["spent"]["calls"]
    print(f"{name:24} {tools:6} {calls:6} {listing_s:8.2f} {audit_s:8.1f} {audit_s / listing_s:6.0f}", flush=True)


def main(prefixes: list[str]) -> None:
    isolate()
    os.environ["PATH"] = f"{NODE.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["TOOLVET_TIMER_WAIT"] = "0"
    print(f"{'server':24} {'tools':>6} {'calls':>6} {'list, s':>8} {'audit, s':>8} {'ratio':>6}")
    measure("100 small tools", HUNDRED_TOOLS)
    for server in SERVICES:
        if server.id.startswith(tuple(prefixes)):
            measure(server.id, server.entry())


if __name__ == "__main__":
    main(sys.argv[1:])
