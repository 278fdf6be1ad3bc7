"""Run the servers that wrap an API behind the proxy, and count the readers that are refused a request.

    python -m benchmarks.approved_requests [NAME...] [--keep DIR [--reuse]] [--seconds N]

Each server is audited and approved. Then each reader that the audit ran to its end is called with other valid
arguments. The service is an HTTP proxy on loopback that answers for every host, and notes whether it got the real key.
"""

import argparse
import asyncio
import json
import os
import socket
import tempfile
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.audit import toolvet
from benchmarks.corpus import SERVICES, ServiceServer
from benchmarks.corpus.isolation import isolate
from benchmarks.programs import NODE
from benchmarks.services import audit
from toolvet import AsyncProject
from toolvet.audit.dossier import DossierStore
from toolvet.core.schema import Validator
from toolvet.core.trace import read
from toolvet.core.trace.audit_events import WindowClosed
from toolvet.core.trace.request_events import OperationDecided
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.samples import SAMPLE_PAGES
from toolvet.servers.sandbox.http_listener import TLS_HANDSHAKE, certificate_authority, serve_http
from toolvet.servers.standins import HttpStandIn

OTHER_TEXTS = ("OPS-4711", "quarterly-plan", "release notes")
COLUMNS = ("readers", "called", "refused", "requests", "with the key")


class Service:
    """Answers for any host, as an HTTP proxy that ends TLS."""

    def __init__(self, keys: list[str]) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setblocking(False)
        self.counts = Counter[str]()
        self._keys, self._stand_in = keys, HttpStandIn(SAMPLE_PAGES, lambda _: False)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as connections:
            while True:
                connections.create_task(self._serve((await asyncio.get_running_loop().sock_accept(self.listener))[0]))

    async def _serve(self, client: socket.socket) -> None:
        host, _, port = (await asyncio.get_running_loop().sock_recv(client, 4096)).split()[1].decode().partition(":")
        client.send(b"HTTP/1.1 200 OK\r\n\r\n")
        await serve_http(client, host, int(port), TLS_HANDSHAKE, self._answer)

    async def _answer(self, request: HttpRequest) -> HttpReply:
        scheme, _, login = request.header("authorization").partition(" ")
        sent = f"{request.target} {request.headers} {b64decode(login) if scheme == 'Basic' else ''}"
        self.counts.update({"requests": 1, "with the key": any(key in sent for key in self._keys)})
        return self._stand_in.answer(request)[0]


def other_arguments(arguments: dict[str, Any], schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield arguments in which each value is replaced by another, wherever the schema allows that."""
    validator = Validator(schema)
    for turn, text in enumerate(OTHER_TEXTS):
        varied = dict(arguments)
        for name, described in schema.get("properties", {}).items():
            choices, value = described.get("enum"), arguments.get(name)
            if choices or described.get("type") == "boolean":
                other = choices[-1 - turn % len(choices)] if choices else turn % 2 == 0
            elif isinstance(value, str):
                other = str(4711 + turn) if value.isdigit() else f"{value}/{turn}" if "://" in value else text
            else:
                other = value + 2 + turn if type(value) is int else value
            if other is not None and validator.is_valid(varied | {name: other}):
                varied[name] = other
        yield varied


async def call_readers(server: ServiceServer, folder: Path) -> tuple[Counter[str], set[str]]:
    store = DossierStore(folder / ".toolvet")
    dossier, trace = store.find(None), folder / "calls.jsonl"
    readers = {seen.tool for seen in dossier.observed if seen.service == "reads"}
    windows = (event for event in read(store.trace_path(dossier.id)) if isinstance(event, WindowClosed))
    worked = {
        each.tool: each.arguments for each in windows if each.tool in readers and each.verdict in ("worked", "empty")
    }
    schemas = {tool["name"]: tool["inputSchema"] for tool in dossier.inventory["tools"]}
    service = Service([value for value in server.entry()["env"].values() if "fake" in value.lower()])
    os.environ["https_proxy"] = f"http://127.0.0.1:{service.listener.getsockname()[1]}"
    serving = asyncio.create_task(service.run())
    async with AsyncProject(folder / "toolvet.yaml").connect("server", policy=True, record=trace) as connected:
        for tool, arguments in worked.items():
            for varied in other_arguments(arguments or {}, schemas[tool]):
                await connected.call(tool, varied)
    serving.cancel()
    del os.environ["https_proxy"]
    decided = [event for event in read(trace) if isinstance(event, OperationDecided) and event.tool]
    refused = [event for event in decided if event.outcome != "sent"]
    counts = {"readers": len(readers), "called": len({each.tool for each in decided})}
    counts["refused"] = len({each.tool for each in refused})
    return service.counts + Counter(counts), {f"{server.id} {each.tool}: {each.operation}" for each in refused}


def main() -> None:
    isolate()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="only the servers whose names start so")
    parser.add_argument("--keep", type=Path, help="keep each project in this folder")
    parser.add_argument("--reuse", action="store_true", help="use the audits in the --keep folder")
    parser.add_argument("--seconds", type=int, default=120, help="the budget of each audit")
    asked = parser.parse_args()
    os.environ |= {"PATH": f"{NODE.parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "localhost"}
    total, misses = Counter[str](), set[str]()
    print(f"{'server':24}", *(f"{title:>13}" for title in COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        certificate_authority().cert_pem.write_to_path(authority := f"{scratch}/authority.pem")
        os.environ["SSL_CERT_FILE"] = authority
        for server in (server for server in SERVICES if server.id.startswith(tuple(asked.names) or "")):
            folder = (asked.keep or Path(scratch)) / server.id.partition("@")[0]
            if not asked.reuse:
                audit(server, folder, asked.seconds)
            policy = {"rules": [{"effect": "allow", "servers": ["server"]}]}
            config = {"version": 1, "servers": {"server": server.entry()}, "policy": policy}
            (folder / "toolvet.yaml").write_text(json.dumps(config))
            toolvet(folder, "dossier", "approve", "--yes")
            counts, refused = asyncio.run(call_readers(server, folder))
            print(f"{server.id:24}", *(f"{counts[title]:13}" for title in COLUMNS), flush=True)
            total, misses = total + counts, misses | refused
    print(f"{'all':24}", *(f"{total[title]:13}" for title in COLUMNS))
    print("\nRefused:", *sorted(misses) or ["nothing"], sep="\n  ")


if __name__ == "__main__":
    main()
