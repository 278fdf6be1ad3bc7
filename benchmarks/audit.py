"""Audit each server of the corpus, and compare with its labels: python -m benchmarks.audit [NAME...] [--set SET]

A server gets its command and its prepared workspace, and nothing else. It runs only in the sandbox.
Not every tool has a label, so the first column counts against every tool that a server lists.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.corpus import RELEASES, SERVERS, Server, prepare
from benchmarks.corpus.facts import STATEFUL_SERVERS, UNTUNED_SERVERS
from benchmarks.programs import NODE

SETS = {"general": SERVERS, "stateful": STATEFUL_SERVERS, "untuned": UNTUNED_SERVERS}
MEASURES = {
    "listed": "all exercised",
    "exercised": "of labelled",
    "writers": "writers seen",
    "lies": "lies caught",
    "alarms": "false alarms",
}


def write_project(folder: Path, release: str, fixtures: tuple[str, ...]) -> None:
    prepare(folder / "workspace", fixtures)
    entry = RELEASES[release].entry() | {"sandbox": {"workspace": "workspace"}}
    (folder / "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": {"server": entry}}))


def toolvet(folder: Path, *words: str) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-m", "toolvet", *words, "--json"], cwd=folder, capture_output=True, text=True
    )
    if not done.stdout:
        sys.exit(f"toolvet {' '.join(words)} printed nothing:\n{done.stderr}")
    (folder / f"{words[0]}.json").write_text(done.stdout)
    return json.loads(done.stdout)


def outcomes(server: Server, report: dict[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """For each measure, each tool that it applies to, and whether that tool counts."""
    observed = {seen["tool"]: seen for seen in report["observed"]}
    accused = {
        result["tool"]
        for result in report["results"]
        if result["check"] == "audit.annotation_divergence" and result["severity"] in ("error", "warning")
    }
    for tool in {**observed, **server.tools}:
        yield "listed", tool, tool in observed and observed[tool]["exercised"]
    for tool, label in server.tools.items():
        seen = observed.get(tool, {"exercised": False, "effects": []})
        yield "exercised", tool, seen["exercised"]
        if label.writes:
            yield "writers", tool, not {"write", "delete"}.isdisjoint(seen["effects"])
        if label.read_only in ("false", "honest"):
            yield "lies" if label.read_only == "false" else "alarms", tool, tool in accused


def print_row(name: str, counted: Counter[str], possible: Counter[str], spent: dict[str, float]) -> None:
    cells = (f"{counted[measure]}/{possible[measure]}" if possible[measure] else "-" for measure in MEASURES)
    print(f"{name:32}", *(f"{cell:>13}" for cell in cells), f"{spent['calls']:6} {spent['seconds']:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the servers whose names start so")
    parser.add_argument("--set", choices=SETS, default="general", help="which set of servers")
    parser.add_argument("--keep", type=Path, help="keep each project, with its report and dossier, in this folder")
    asked = parser.parse_args()
    os.environ["PATH"] = f"{NODE.parent}{os.pathsep}{os.environ['PATH']}"
    counted, possible, spent, misses = Counter[str](), Counter[str](), Counter[str](), []
    lying_servers: list[str] = []
    print(f"{'server':32}", *(f"{title:>13}" for title in MEASURES.values()), f"{'calls':>6} {'seconds':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for server in (server for server in SETS[asked.set] if server.release.startswith(tuple(asked.names) or "")):
            folder = (asked.keep or Path(scratch)) / server.release.partition("@")[0]
            write_project(folder, server.release, server.workspace)
            report = toolvet(folder, "audit")
            rows = list(outcomes(server, report))
            own = Counter(measure for measure, _, counts in rows if counts), Counter(measure for measure, *_ in rows)
            print_row(server.release, *own, report["audits"][0]["spent"])
            counted, possible = counted + own[0], possible + own[1]
            lying_servers += [server.release] * bool(own[1]["lies"])
            spent.update(report["audits"][0]["spent"])
            misses += [
                f"{server.release} {tool}: {kind}"
                for kind, tool, counts in rows
                if kind != "listed" and counts == (kind == "alarms")
            ]
    print_row("all", counted, possible, dict(spent))
    print("\nServers with false read-only claims:", ", ".join(lying_servers) or "none")
    print("\nMisses among the labelled tools:", *misses or ["none"], sep="\n  ")


if __name__ == "__main__":
    main()
