"""A real service on loopback. It keeps a ledger, wants its key, and has replies of every awkward kind."""

import base64
import gzip
import hashlib
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.operations.wrappers import KEY, _serving


class Entry(NamedTuple):
    line: str
    headers: dict
    body: bytes
    connection: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.read_body()
        self.server.ledger.append(
            Entry(f"{self.command} {self.path}", dict(self.headers), body, self.client_address[1])
        )
        getattr(self, f"get_{self.path.strip('/')}", lambda: self.plain(body))()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def plain(self, body):
        is_known = KEY in f"{self.headers} {self.path} {body[:500]}" or "Basic" in self.headers.get("Authorization", "")
        answer = {"id": "7", "sha256": hashlib.sha256(body).hexdigest(), "webhook_secret": "hush-hush"}
        self.reply(json.dumps(answer).encode(), 200 if is_known else 401)

    def get_echo(self):
        sent = self.headers["Authorization"]
        forms = [sent, base64.b64encode(sent.encode()).decode(), sent.encode().hex(), sent[::-1]]
        self.reply(json.dumps(forms).encode(), X_Seen=sent)

    def get_packed(self):
        self.reply(gzip.compress(KEY.encode()) + gzip.compress(bytes(2_000_000)), Content_Encoding="gzip")

    def get_brotli(self):
        self.reply(KEY.encode(), Content_Encoding="br")

    def get_moved(self):
        self.reply(b"", 302, Location="/issues/7")

    def get_cut(self):
        self.reply(b"half", **{"Content-Length": 8})
        self.close_connection = True

    def get_last(self):
        self.reply(b"bye")
        self.close_connection = True

    def get_events(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"data: one\n\n")
        self.server.proceed.wait(20)
        self.wfile.write(b"data: two\n\n")
        self.close_connection = True

    def get_large(self):
        self.reply(b"", **{"Content-Length": 100 * 2**20})
        for _ in range(100):
            self.wfile.write(bytes(2**20))

    def get_socket(self):
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        self.wfile.write(self.rfile.readline().strip() + b" " + KEY.encode() + b"\n")
        self.close_connection = True

    def log_message(self, *_):
        pass


class QuietServer(ThreadingHTTPServer):
    def handle_error(self, *_):
        pass

    def lines(self):
        return [entry.line for entry in self.ledger]

    def changes(self):
        return [line for line in self.lines() if not line.startswith("GET")]


@contextmanager
def tracker_service(certificate=None):
    server = QuietServer(("127.0.0.1", 0), Handler)
    server.proceed = threading.Event()
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with _serving(server):
        yield server
