"""The official clients, through the proxy and against the mock, on each transport."""

import json
import subprocess

import pytest

from tests.proxy.harness import serving
from tests.support import NODE, ROOT, TOOLVET, entry, write_config
from tests.support.peers import COMMANDS, PYTHONS, listening
from toolvet.core.trace import join_exchanges, read

CLIENTS = {
    **{sdk: [python, ROOT / "tests/peers/python_client.py"] for sdk, python in PYTHONS.items()},
    "typescript": [NODE, ROOT / "tests/peers/node/client.mjs"],
}
EXPECTED = {
    "tools": ["add", "ask", "count", "echo", "fail", "wait"],
    "echo": "café\u2028☕",
    "add": {"sum": 5},
    "fail": True,
    "count": "counted",
    "ask": "Hello, Ada",
    "resource": "Hello",
    "prompt": "Greet Ada",
    "progress": [1, 2, 3],
}


def seen_by(client, ways):
    done = subprocess.run([*CLIENTS[client], json.dumps(ways)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(("client", "sdk"), [("mcp1", "typescript"), ("mcp2", "mcp2"), ("typescript", "mcp1")])
def test_a_client_works_on_each_transport_in_front_of_each_transport(tmp_path, client, sdk):
    with listening(sdk, "http") as http, listening(sdk, "sse") as sse:
        servers = {"local": entry(COMMANDS[sdk]), "http": {"url": http}, "sse": {"url": sse, "transport": "sse"}}
        config = str(write_config(tmp_path, servers=servers))
        with serving("proxy", "-c", config) as (_, base):
            ways = [f"{base}/{name}/{path}" for name in servers for path in ("mcp", "sse")]
            ways += [[*TOOLVET, "proxy", name, "-c", config] for name in servers]
            assert seen_by(client, ways) == [EXPECTED] * 9


def test_a_client_of_both_eras_falls_back_to_that_of_the_server(tmp_path):
    with listening("typescript", "http") as http:
        config = str(write_config(tmp_path, servers={"local": entry(COMMANDS["typescript"]), "http": {"url": http}}))
        with serving("proxy", "-c", config) as (_, base):
            ways = [f"{base}/local/mcp", f"{base}/http/mcp", [*TOOLVET, "proxy", "http", "-c", config]]
            assert seen_by("mcp2", ways) == [EXPECTED] * 3


def record(path, client, sdk):
    assert seen_by(client, [[*TOOLVET, "proxy", "--trace", str(path), "--", *COMMANDS[sdk]]]) == [EXPECTED]
    return {exchange.request.method for exchange in join_exchanges(read(path))}


def ways_to_mock(path, base):
    return [f"{base}/server/mcp", f"{base}/server/sse", [*TOOLVET, "mock", str(path)]]


def test_every_client_works_against_the_mock_of_what_another_recorded(tmp_path):
    path = tmp_path / "trace.jsonl"
    assert "initialize" in record(path, "mcp1", "typescript")
    with serving("mock", path) as (_, base):
        for client in CLIENTS:
            assert seen_by(client, ways_to_mock(path, base)) == [EXPECTED] * 3


def test_a_modern_recording_is_served_with_its_rounds_of_questions(tmp_path):
    path = tmp_path / "trace.jsonl"
    assert "initialize" not in record(path, "mcp2", "mcp2")
    with serving("mock", path) as (_, base):
        assert seen_by("mcp2", ways_to_mock(path, base)) == [EXPECTED] * 3
