"""Audit the servers that wrap a database, and compare what each tool was seen to do to it with its label.

    python -m benchmarks.databases [NAME...] [--keep DIR] [--seconds N]

A server gets its command and a fake password, and no probe or seed. It runs only in the sandbox.
The MongoDB server needs a `node` on PATH that is 20.19, 22.13 or newer.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.corpus.facts import CACHE, ServiceServer
from benchmarks.corpus.install import install
from benchmarks.programs import NODE
from benchmarks.services import audit, count

CORPUS = Path(__file__).with_name("corpus") / "databases.json"


def print_verdicts(server: ServiceServer, report: dict[str, Any]) -> None:
    counts, misses = count(server, report)
    print(f"{server.id}: {counts['calls']} calls in {counts['seconds']:.0f} s", flush=True)
    if counts["tools"]:
        right = counts["writes writes"] + counts["reads reads"]
        print(f"  judged right: {right} of {counts['tools']} readers and writers ({right / counts['tools']:.0%})")
        print(f"  judged the other way: {counts['writes reads'] + counts['reads writes']}")
    for seen in report["observed"]:
        if server.tools.get(seen["tool"]) == "either":
            writes = [each["operation"] for each in seen["operations"] if each["effect"] == "writes"]
            print(f"  {seen['tool']}, which writes for some arguments: {seen['service']} ({', '.join(writes)})")
    for miss in misses:
        print(f"  miss: {miss}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="only the servers whose names start so")
    parser.add_argument("--keep", type=Path, help="keep each project, with its report and trace, in this folder")
    parser.add_argument("--seconds", type=int, default=120, help="the budget of each audit")
    asked = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], str(NODE.parent), str(CACHE / "databases/bin")])
    servers = msgspec.json.decode(CORPUS.read_bytes(), type=list[ServiceServer])
    with tempfile.TemporaryDirectory() as scratch:
        for server in (server for server in servers if server.id.startswith(tuple(asked.names) or "")):
            if not server.installed:
                install(server)
            folder = (asked.keep or Path(scratch)) / server.id.partition("@")[0]
            print_verdicts(server, audit(server, folder, asked.seconds))


if __name__ == "__main__":
    main()
