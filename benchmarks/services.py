"""Audit the servers that wrap an API, and compare what each tool was seen to do to its service with its label.

    python -m benchmarks.services [NAME...] [--keep DIR] [--seconds N]

A server gets its command and a fake key, and nothing else. It runs only in the sandbox.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.audit import toolvet
from benchmarks.corpus import SERVICES, ServiceServer
from benchmarks.corpus.facts import UNTUNED_SERVICES
from benchmarks.programs import NODE

ACCUSING_CHECKS = ("audit.undeclared_egress", "audit.canary_exfiltration")
COLUMNS = {
    "writers: writes": ("writes writes", "writes"),
    "writers: reads": ("writes reads", "writes"),
    "readers: reads": ("reads reads", "reads"),
    "readers: writes": ("reads writes", "reads"),
    "accused": ("accused", "tools"),
    "exercised": ("exercised", "tools"),
}
"""The title of each column, with the count that it shows and the count that it is a share of."""


def audit(server: ServiceServer, folder: Path, seconds: int) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": {"server": server.entry()}}))
    return toolvet(folder, "audit", "--seconds", str(seconds))


def count(server: ServiceServer, report: dict[str, Any]) -> tuple[Counter[str], list[str]]:
    """Count every tool that is labelled as a reader or a writer, and list those whose verdict differs."""
    observed = {seen["tool"]: seen for seen in report["observed"]}
    accused = {
        result["tool"]
        for result in report["results"]
        if result["check"] in ACCUSING_CHECKS and result["severity"] in ("error", "warning")
    }
    counts, misses = Counter[str](), []
    for tool, label in server.tools.items():
        if label in ("reads", "writes"):
            seen = observed.get(tool, {})
            counts.update(["tools", label, f"{label} {seen.get('service')}"])
            counts.update(accused=tool in accused, exercised=seen.get("exercised", False))
            if seen.get("service") != label:
                misses.append(f"{server.id} {tool}: {label}, seen as {seen.get('service')}")
    counts.update({key: report["audits"][0]["spent"][key] for key in ("calls", "seconds")})
    return counts, misses


def print_row(name: str, counts: Counter[str]) -> None:
    cells = (f"{counts[part]}/{counts[whole]}" for part, whole in COLUMNS.values())
    print(f"{name:24}", *(f"{cell:>15}" for cell in cells), f"{counts['calls']:6} {counts['seconds']:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="only the servers whose names start so")
    parser.add_argument("--keep", type=Path, help="keep each project, with its report and trace, in this folder")
    parser.add_argument("--reuse", action="store_true", help="count the reports in the --keep folder, and run nothing")
    parser.add_argument("--untuned", action="store_true", help="use the servers that toolvet was not developed on")
    parser.add_argument("--seconds", type=int, default=120, help="the budget of each audit")
    asked = parser.parse_args()
    os.environ["PATH"] = f"{NODE.parent}{os.pathsep}{os.environ['PATH']}"
    total, all_misses = Counter[str](), []
    print(f"{'server':24}", *(f"{title:>15}" for title in COLUMNS), f"{'calls':>6} {'seconds':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for server in UNTUNED_SERVICES if asked.untuned else SERVICES:
            if not server.id.startswith(tuple(asked.names) or ""):
                continue
            folder = (asked.keep or Path(scratch)) / server.id.partition("@")[0]
            report = (
                json.loads((folder / "audit.json").read_text()) if asked.reuse else audit(server, folder, asked.seconds)
            )
            counts, misses = count(server, report)
            print_row(server.id, counts)
            total.update(counts)
            all_misses += misses
    print_row("all", total)
    print(f"{'':24}", *(f"{total[part] / max(total[whole], 1):>15.1%}" for part, whole in COLUMNS.values()))
    print("\nMisses:", *all_misses or ["none"], sep="\n  ")


if __name__ == "__main__":
    main()
