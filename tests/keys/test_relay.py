"""HTTP keeps working on its way through toolvet, and what could be misread is refused."""

import base64
import gzip
import hashlib
import http.client
import json
import select
import socket
import socketserver
import tracemalloc

import pytest
import trustme

from tests.keys.rig import granted, relay
from tests.keys.service import tracker_service
from tests.operations.wrappers import KEY, _serving
from toolvet.config.services import ServiceSettings
from toolvet.core.trace.sensor_events import KeyPosition
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.standins.recording import RecordedReplies


@pytest.fixture
def service():
    with tracker_service() as running:
        yield running


@pytest.fixture
def rig(service):
    with relay(service.port, background=(granted("PUT /files/{name}"), granted("GET /socket", "undecided"))) as running:
        yield running


@pytest.fixture
def tls_service(tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    with tracker_service(authority.issue_cert("127.0.0.1", "api.tracker.example")) as running:
        running.authorities = (tmp_path / "ca.pem",)
        yield running


def test_one_connection_carries_many_requests_also_past_a_refusal(rig, service):
    client, statuses = rig.connect(), []
    for method, path in [("GET", "/moved"), ("DELETE", "/issues/7"), ("HEAD", "/issues"), ("GET", "/issues/7")]:
        (reply := rig.send(method, path, client=client)).read()
        statuses.append(reply.status)
    assert statuses == [302, 403, 200, 200]
    assert len({entry.connection for entry in service.ledger}) == 1


def test_an_event_arrives_before_its_stream_ends(rig, service):
    reply = rig.send("GET", "/events")
    assert reply.read(11) == b"data: one\n\n"
    service.proceed.set()
    assert reply.read() == b"data: two\n\n"


def test_a_large_download_keeps_memory_flat(rig):
    rig.send("GET", "/issues").read()
    tracemalloc.start()
    reply, size = rig.send("GET", "/large"), 0
    while chunk := reply.read(2**16):
        size += len(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 100 * 2**20 and peak < 10 * 2**20


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_upload_arrives_whole_or_not_at_all(rig, service, chunked):
    data, headers = bytes(range(256)) * 12_000, {"Content-Type": "application/octet-stream", "Expect": "100-continue"}
    assert rig.send("PUT", "/other", iter([data]) if chunked else data, headers).status == 403
    reply = rig.send("PUT", "/files/a", iter([data]) if chunked else data, headers)
    assert json.load(reply)["sha256"] == hashlib.sha256(data).hexdigest()
    assert service.changes() == ["PUT /files/a"]


def test_a_key_is_taken_out_of_headers_and_of_compressed_bodies(rig, service):
    assert rig.send("GET", "/echo").headers["X-Seen"] == f"Bearer {rig.decoy}"
    reply = rig.send("GET", "/packed", headers={"Accept-Encoding": "br, gzip, zstd"})
    assert gzip.decompress(reply.read()) == rig.decoy.encode() + bytes(2_000_000)
    assert service.ledger[-1].headers["Accept-Encoding"] == "gzip"
    assert rig.send("GET", "/brotli").status == 502


def test_a_compressed_request_is_judged_by_what_it_says(rig, service):
    for query, status in [("{ issues { id } }", 200), ("mutation { wipe }", 403)]:
        body = gzip.compress(json.dumps({"query": query}).encode())
        assert rig.send("POST", "/graphql", body, {"Content-Encoding": "gzip"}).status == status
    assert [gzip.decompress(entry.body) for entry in service.ledger] == [b'{"query": "{ issues { id } }"}']


def test_a_reply_that_was_cut_short_does_not_look_whole(rig):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        rig.send("GET", "/cut").read()


def test_only_an_approved_websocket_is_opened(rig):
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
    assert rig.send("GET", "/issues", headers=upgrade).status == 403
    client = rig.connect()
    client.request("GET", "/socket", b"", upgrade)
    client.sock.sendall(b"hello\n")
    with client.sock.makefile("rb") as stream:
        assert stream.read().endswith(f"\r\n\r\nhello {rig.decoy}\n".encode())


@pytest.mark.parametrize(
    "head",
    [
        "GET /issues HTTP/1.1\r\nHost: other.example",
        "GET /issues HTTP/1.1\r\nHost: 127.0.0.1:1",
        "GET /issues HTTP/1.1\r\nHost: other.example@127.0.0.1",
        "GET /issues HTTP/1.1\r\nHost: 127.0.0.1\r\nHost: other.example",
        "GET http://other.example/ HTTP/1.1\r\nHost: 127.0.0.1",
        "CONNECT 127.0.0.1:80 HTTP/1.1\r\nHost: 127.0.0.1",
        "GET /issues HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0",
        "GET /issues HTTP/1.1\r\nHost: 127.0.0.1\r\nX-HTTP-Method: GET\r\nX-HTTP-Method: DELETE",
        "GET /issues HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Original-URL: /issues/7/delete",
        "\r\nDELETE /issues/7 HTTP/1.1\r\nHost: 127.0.0.1",
        "PRI * HTTP/2.0\r\n\r\nSM",
        "DEL issue:7",
    ],
)
def test_a_request_that_could_be_misread_is_refused(rig, service, head):
    (raw := rig.connect().sock).sendall(f"{head}\r\n\r\n".encode())
    assert raw.recv(12) == b"HTTP/1.1 400"
    assert not service.ledger and [refusal.kind for refusal in rig.gate.refusals] == ["request"]


def test_the_service_s_certificate_and_the_server_s_tls_name_are_checked(tls_service):
    with relay(tls_service.port, secure=True) as rig:
        assert b"certificate was not accepted" in rig.send("GET", "/issues").read()
        assert [event.outcome for event in rig.gate.events] == ["unreachable"]
    with relay(tls_service.port, secure=True, authorities=tls_service.authorities) as rig:
        assert rig.send("GET", "/issues", client=rig.connect("other.example")).status == 400
        assert not tls_service.ledger
        assert rig.send("GET", "/issues").status == 200


def test_the_user_s_http_proxy_is_used(tls_service, monkeypatch):
    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            self.server.ledger.append(self.request.recv(4096).decode())
            with socket.create_connection(("127.0.0.1", tls_service.port)) as service:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {service: self.request, self.request: service}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)) as proxy:
        monkeypatch.setenv("https_proxy", f"http://ada:fake@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "localhost")
        with relay(443, host="api.tracker.example", secure=True, authorities=tls_service.authorities) as rig:
            assert rig.send("GET", "/issues").status == 200
    assert proxy.ledger[0].startswith("CONNECT api.tracker.example:443 ") and "Basic YWRhOmZha2U=" in proxy.ledger[0]


def test_the_key_goes_only_to_its_positions_and_a_token_can_be_renewed(service):
    places = [("query", "key"), ("basic", "password"), ("sign_in", "/oauth/token client_secret")]
    with relay(service.port, positions=[KeyPosition(*place, "{TOKEN}", ("TOKEN",)) for place in places]) as rig:
        decoy, form = rig.decoy, {"Content-Type": "application/x-www-form-urlencoded"}
        rig.send("GET", f"/issues?q={decoy}&key={decoy}&key={decoy}", headers={"X-Note": decoy}).read()
        login = base64.b64encode(f"{decoy}:{decoy}".encode()).decode()
        rig.send("GET", "/issues", headers={"Authorization": f"Basic {login}"}).read()
        rig.send("POST", "/oauth/token", f"grant_type=refresh_token&client_secret={decoy}&scope={decoy}", form).read()
        assert rig.send("POST", "/search", f"client_secret={decoy}", form).status == 401
    query, basic, renewal, _ = service.ledger
    assert query.line == f"GET /issues?q={decoy}&key={KEY}&key={decoy}" and KEY not in str(query.headers)
    assert base64.b64decode(basic.headers["Authorization"][6:]).decode() == f"{decoy}:{KEY}"
    assert renewal.body.decode() == f"grant_type=refresh_token&client_secret={KEY}&scope={decoy}"
    assert "refused to put the key into the header authorization" in str(rig.gate.refusals[-1])


def test_a_dry_run_only_records(service):
    with relay(service.port, dry_run=True) as rig:
        assert rig.send("DELETE", "/issues/7").status == 200
    assert [(event.outcome, event.dry_run) for event in rig.gate.events] == [("sent", True)] and not rig.gate.refusals


def test_recorded_traffic_is_masked_and_answers_as_a_stand_in(service, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for name in ("replies.har", "replies.har", "notes.txt"):
        with relay(service.port, services={"127.0.0.1": ServiceSettings(record=name)}, folder=tmp_path) as rig:
            client = rig.connect()
            for path in ("/issues/7", "/echo", "/last"):
                rig.send("GET", path, client=client).read()
        rig.gate.recorder.save()
    assert (tmp_path / "notes.txt").read_text() == "mine" and "not in the HAR format" in rig.gate.refusals[0]
    text = (tmp_path / "replies.har").read_text()
    assert KEY not in text and "hush-hush" not in text and text.count("/issues/7") == 1
    reply = RecordedReplies.load(tmp_path / "replies.har").answer(
        HttpRequest(method="GET", host="x", target="/issues/1")
    )
    assert json.loads(reply.body)["id"] == "7"
