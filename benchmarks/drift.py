"""Does the lock catch real breaks, and stay quiet otherwise? python -m benchmarks.drift [servers|pairs] [NAME...]

`servers` locks each server of the corpus and checks it three times against itself: any drift is false.
`pairs` locks the older release of each pair and checks the newer one. A breaking pair counts as caught only if an
error lies where one of its stated reasons does. With --explore the pairs get no probes, and
the explorer must find the calls. Exits 1 on any miss or false alarm.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.corpus import PAIRS, RELEASES, SERVERS, Pair, Server, isolate, prepare, serve_site
from benchmarks.corpus.facts import CACHE, Break

CHECKS = 3
Finding = dict[str, Any]


class Project:
    """A folder with a configuration. Each command starts from a fresh workspace at the same path."""

    def __init__(self, folder: Path, fixtures: Sequence[str], probes: Sequence[dict[str, Any]] | None) -> None:
        """With no probes at all, it explores."""
        self.folder, self.fixtures, self.probes = folder, fixtures, probes

    def run(self, command: str, release: str) -> list[Finding]:
        prepare(self.folder, self.fixtures)
        own = {"sandbox": {"workspace": "."}} if self.probes is None else {"probes": self.probes}
        server = RELEASES[release].entry() | own | {"timeout_s": 180}
        (self.folder / "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": {"server": server}}))
        words = [sys.executable, "-m", "toolvet", command, "--json", "--lock", str(self.folder.with_name("lock"))]
        words += ["--explore"] * (self.probes is None and command == "lock")
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        if done.returncode not in ((0,) if command == "lock" else (0, 1)):
            sys.exit(f"toolvet {command} of {release} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return [result for result in json.loads(done.stdout)["results"] if result["state"] == "finding"]


def against_itself(server: Server, folder: Path, verbose: bool) -> bool:
    probes = next((pair.probes for pair in PAIRS if pair.new == server.release), ())
    project = Project(folder, server.workspace, probes)
    project.run("lock", server.release)
    runs = [project.run("check", server.release) for _ in range(CHECKS)]
    drift = [finding for run in runs for finding in _of(run, "contract.")]
    down = [finding for run in runs for finding in _of(run, "health.", "error")]
    lint = Counter(finding["severity"] for finding in _of(runs[0], "protocol."))
    print(f"{server.release:32} {len(probes)} probes  drift {len(drift)}  down {len(down)}  lint {dict(lint)}")
    _list([*drift, *down, *(_of(runs[0], "protocol.") if verbose else ())])
    return not drift and not down


def across_releases(pair: Pair, folder: Path, verbose: bool, explore: bool) -> bool:
    project = Project(folder, pair.workspace, None if explore else pair.probes)
    project.run("lock", pair.old)
    false_drift = _of(project.run("check", pair.old), "contract.")
    drift = _of(project.run("check", pair.new), "contract.")
    errors = _of(drift, "contract.", "error")
    caught = [reason for reason in pair.breaks if any(_shows(error, reason) for error in errors)]
    right = bool(caught) if pair.breaks else not errors
    kind = f"breaking, {len(caught)} of {len(pair.breaks)} reasons" if pair.breaks else "compatible"
    verdict = "right" if right and not false_drift else "WRONG"
    print(f"{verdict}  {pair.old} -> {pair.new}: {kind}, {len(errors)} errors, {len(false_drift)} against itself")
    for reason in pair.breaks:
        if reason not in caught:
            print(f"       unseen: {reason.text}")
    _list([*false_drift, *(drift if verbose else () if right else errors)])
    return verdict == "right"


def _shows(error: Finding, reason: Break) -> bool:
    return error["check"] == reason.check and (not reason.tools or error["tool"] in reason.tools)


def _of(findings: list[Finding], family: str, severity: str | None = None) -> list[Finding]:
    return [each for each in findings if each["check"].startswith(family) and severity in (None, each["severity"])]


def _list(findings: list[Finding]) -> None:
    for each in findings:
        print(f"       {each['severity']} {each['check']} {each['tool'] or ''}: {each['message']}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["servers", "pairs"], help="default: both")
    parser.add_argument("names", nargs="*", help="only the releases whose names start so")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every finding")
    parser.add_argument("--explore", action="store_true", help="for the pairs: lock --explore, with no probes")
    arguments = parser.parse_args()
    isolate()
    os.environ["PATH"] = f"{CACHE / 'node/bin'}{os.pathsep}{os.environ['PATH']}"
    wanted = tuple(arguments.names) or ""
    parts = {
        "servers": (against_itself, [server for server in SERVERS if server.release.startswith(wanted)]),
        "pairs": (
            partial(across_releases, explore=arguments.explore),
            [pair for pair in PAIRS if pair.old.startswith(wanted)],
        ),
    }
    wrong = 0
    with serve_site():
        for part in [arguments.part] if arguments.part else parts:
            judge, cases = parts[part]
            right = 0
            for case in cases:
                with tempfile.TemporaryDirectory() as scratch:
                    right += judge(case, Path(scratch) / "workspace", arguments.verbose)
                sys.stdout.flush()
            print(f"{part}: {right} of {len(cases)} right\n")
            wrong += len(cases) - right
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
