"""Every connection of an observed server reaches the gateway, on any port."""

from pathlib import Path

import pytest

from tests.sandbox.code_runner import sandboxed
from toolvet.core.process import Command
from toolvet.core.trace.sensor_events import HttpRequested, SensorFailed, StreamOpened
from toolvet.servers.sandbox.loopback_ports import service_ports

FETCH = "import urllib.request\nurllib.request.urlopen({!r}, b'x' * 5000, timeout=20).status"


async def test_http_is_read_on_any_port_of_any_outside_address(tmp_path):
    async with sandboxed(tmp_path, env={"API_URL": "http://localhost:7311/v1"}) as runner:
        for url in ("https://api.invalid:8443/a", "http://other.invalid:8443/b", "http://localhost:7311/v1/c"):
            assert await runner(FETCH.format(url)) == 200
            assert runner.saw(HttpRequested, url=url, method="POST")
        assert await runner("socket.create_connection(('127.0.0.1', 7312))") == "ECONNREFUSED"


async def test_a_client_that_waits_for_a_greeting_is_recorded_and_let_go(tmp_path):
    async with sandboxed(tmp_path) as runner:
        assert await runner("len(socket.create_connection(('mail.invalid', 25)).recv(9))") == 0
        assert runner.saw(StreamOpened, host="mail.invalid", port=25, why="other_protocol")


@pytest.mark.parametrize(
    ("args", "env", "ports"),
    [
        (["--url", "redis://localhost:6390/0"], {"API": "http://127.0.0.1:8080"}, {6390, 8080}),
        ([], {"OAUTH_REDIRECT_URI": "http://localhost:3000/done"}, set()),
        (["--listen", "127.0.0.1:9000"], {}, set()),
        (["--port", "3000"], {"BASE_URL": "http://localhost:3000"}, set()),
        ([], {"API": "http://notlocalhost:8080", "OTHER": "localhost:99999"}, set()),
    ],
)
def test_only_loopback_ports_of_other_services_are_taken(args, env, ports):
    assert service_ports(Command(["server", *args], env, Path("/"))) == ports


async def test_a_flood_of_connections_cannot_hide_one(tmp_path, monkeypatch):
    monkeypatch.setattr("toolvet.servers.sandbox.network._MAX_CONNECTIONS", 10)
    async with sandboxed(tmp_path) as runner:
        await runner(
            "held = [socket.create_connection(('flood.invalid', 80)) for _ in range(12)]\nlen(held[-1].recv(1))"
        )
        assert runner.saw(SensorFailed, sensor="network")
