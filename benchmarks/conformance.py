"""Run the official conformance suite against a server directly and through the proxy, and compare every check.

The proxy runs twice: with no policy, and with a policy that allows everything.

    python -m benchmarks.conformance PYTHON_SDK/examples/servers/everything-server

The path is into a checkout of github.com/modelcontextprotocol/python-sdk. It needs `make peers`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.corpus.isolation import isolate
from benchmarks.programs import NODE, ROOT, TOOLVET, free_port, listening

SUITE = ROOT / "tests/peers/node/node_modules/@modelcontextprotocol/conformance/dist/index.js"
REVISIONS = ("2025-11-25", "2026-07-28")
ALLOW_EVERYTHING = {
    "rules": [
        {"effect": "allow", "servers": ["*"]},
        {"effect": "allow", "methods": ["*"], "server_requests": ["sampling", "elicitation", "roots"]},
    ]
}
Statuses = Counter[tuple[str, str, str]]


def statuses(url: str, revision: str, folder: Path) -> Statuses:
    """How often each scenario gave each check each status."""
    command = [NODE, SUITE, "server", "--url", url, "--requirements", revision, "-o", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    found: Statuses = Counter()
    for path in folder.glob("*/checks.json"):
        scenario = path.parent.name.removeprefix("server-").rsplit("-", 6)[0]  # The rest is a date and a time.
        found.update((scenario, check["id"], check["status"]) for check in json.loads(path.read_text()))
    if not found:
        sys.exit(f"the suite gave no result:\n{done.stdout}{done.stderr}")
    return found


def verdicts(found: Statuses) -> Statuses:
    """INFO entries are the suite's log of what it sent and got, and no checks."""
    return Counter({key: times for key, times in found.items() if key[2] != "INFO"})


def through_proxy(url: str, revision: str, folder: Path, policy: object) -> Statuses:
    folder.mkdir(parents=True)
    settings = {"version": 1, "servers": {"server": {"url": url}}} | ({"policy": policy} if policy else {})
    (config := folder / "toolvet.yaml").write_text(json.dumps(settings))
    port = free_port()
    proxy = [*TOOLVET, "proxy", "-c", config, "--listen", f"127.0.0.1:{port}", "--trace", folder / "trace.jsonl"]
    with listening(proxy, port):
        return verdicts(statuses(f"http://127.0.0.1:{port}/server/mcp", revision, folder))


def compare(server: Path, revision: str, folder: Path) -> bool:
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    everything = [sys.executable, "-m", "mcp_everything_server", "--port", port, "--log-level", "ERROR"]
    with listening(everything, port, cwd=server):
        direct = verdicts(statuses(url, revision, folder / "direct"))
    tally = Counter(status.lower() for _, _, status in direct.elements())
    print(f"{revision}: {len({key[0] for key in direct})} scenarios, {direct.total()} checks, directly {dict(tally)}")
    are_same = []
    for name, policy in (("no-policy", None), ("policy", ALLOW_EVERYTHING)):
        with listening(everything, port, cwd=server):
            proxied = through_proxy(url, revision, folder / name, policy)
        print(f"  through the proxy, {name}: {'the same status for every check' if direct == proxied else 'DIFFERENT'}")
        for side, surplus in (("directly", direct - proxied), ("through the proxy", proxied - direct)):
            for scenario, check, status in surplus.elements():
                print(f"    only {side}: {scenario} {check} {status}")
        are_same.append(direct == proxied)
    return all(are_same)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", type=Path, help="the folder that holds mcp_everything_server")
    parser.add_argument("--keep", type=Path, help="a new folder for the suite's results and the traces")
    options = parser.parse_args()
    if not (options.server / "mcp_everything_server").is_dir():
        parser.error(f"{options.server} holds no mcp_everything_server")
    isolate()
    with tempfile.TemporaryDirectory() as scratch:
        same = [compare(options.server, each, (options.keep or Path(scratch)).resolve() / each) for each in REVISIONS]
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
