"""Compare what toolvet's check adds to a confined server's HTTPS request with what `mitmdump` adds.

    python -m benchmarks.request_cost [--mitmdump PROGRAM] [--rounds N]

One server sends requests over one connection to a service on loopback: directly, through `mitmdump`, and confined
behind `toolvet proxy`. The three take turns. Then it downloads 100 MiB, and the proxy's peak memory is read.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import trustme

from benchmarks.audit import toolvet
from benchmarks.programs import TOOLVET, free_port, listening, running

HERE = Path(__file__).parent
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def ask(process: Any, method: str, **params: Any) -> Any:
    process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())["result"]


def time_requests(process: Any, count: int, large: bool = False) -> list[float]:
    result = ask(process, "tools/call", name="get_timings", arguments={"large": large, "count": count})
    if result.get("isError"):
        sys.exit(f"the requests failed: {result}")
    return result["structuredContent"]["seconds"]


def peak_memory_mib(process: Any) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024


def cpu_seconds(process: Any) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def start_all(stack: ExitStack, folder: Path, mitmdump: str) -> tuple[dict[str, Any], Any]:
    """Return the process to call for each way, and that of `mitmdump`."""
    authority, port, proxy_port = trustme.CA(), free_port(), free_port()
    authority.cert_pem.write_to_path(trusted := folder / "authority.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "service.pem")
    stack.enter_context(listening([sys.executable, HERE / "service.py", port, folder / "service.pem"], port))
    settings = ["--set", f"confdir={folder}/mitm", "--set", f"ssl_verify_upstream_trusted_ca={trusted}"]
    command = [mitmdump, "--quiet", "--listen-host", "127.0.0.1", "--listen-port", proxy_port, *settings]
    interceptor = stack.enter_context(listening(command, proxy_port))
    env = {"API_URL": f"https://localhost:{port}", "API_TOKEN": "fake-token-0123456789", "SSL_CERT_FILE": str(trusted)}
    server = {"command": sys.executable, "args": [shutil.copy(HERE / "server.py", folder)], "env": env}
    policy = {"rules": [{"effect": "allow", "servers": ["s"]}]}
    (folder / "toolvet.yaml").write_text(json.dumps({"version": 1, "servers": {"s": server}, "policy": policy}))
    toolvet(folder, "audit", "--calls", "2")
    toolvet(folder, "dossier", "approve", "--yes")
    through = {"TUNNEL_PORT": str(proxy_port), "SSL_CERT_FILE": f"{folder}/mitm/mitmproxy-ca-cert.pem"}
    commands = {
        "direct": ([sys.executable, "server.py"], env),
        "mitmdump": ([sys.executable, "server.py"], env | through),
        "toolvet": ([*TOOLVET, "proxy"], {}),
    }
    ways = {
        name: stack.enter_context(running(argv, cwd=folder, env=os.environ | variables, **PIPES))
        for name, (argv, variables) in commands.items()
    }
    return ways, interceptor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mitmdump", default="mitmdump", help="the program, from `pip install mitmproxy`")
    parser.add_argument("--rounds", type=int, default=20, help="how often each way sends 100 requests")
    asked = parser.parse_args()
    if (mitmdump := shutil.which(asked.mitmdump)) is None:
        sys.exit("mitmdump was not found. Install mitmproxy in an environment of its own, and pass --mitmdump.")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        os.environ["TOOLVET_STATE_DIR"] = f"{scratch}/state"
        (folder := Path(scratch, "project")).mkdir()
        ways, interceptor = start_all(stack, folder, mitmdump)
        client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        for process in ways.values():
            ask(process, "initialize", **client)
            time_requests(process, 20)
        relays = {"mitmdump": interceptor, "toolvet": ways["toolvet"]}
        cpu_before = {name: cpu_seconds(process) for name, process in relays.items()}
        for _ in range(asked.rounds):
            for name, process in ways.items():
                seconds[name] += time_requests(process, 101)[1:]
        median_ms = {name: statistics.median(each) * 1000 for name, each in seconds.items()}
        added = {name: each - median_ms["direct"] for name, each in median_ms.items()}
        for name in ways:
            print(f"{name:10} median {median_ms[name]:.3f} ms, added {added[name]:.3f} ms")
        print(f"toolvet adds {added['toolvet'] / added['mitmdump']:.0%} of what mitmdump adds")
        for name, process in relays.items():
            used_ms = (cpu_seconds(process) - cpu_before[name]) * 1000 / (101 * asked.rounds)
            print(f"{name:10} {used_ms:.3f} ms of processor time for each request")
        before = peak_memory_mib(ways["toolvet"])
        (download_s,), after = time_requests(ways["toolvet"], 1, large=True), peak_memory_mib(ways["toolvet"])
        print(f"100 MiB in {download_s:.1f} s; peak memory from {before:.1f} to {after:.1f} MiB")


if __name__ == "__main__":
    main()
