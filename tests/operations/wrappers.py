"""Servers that wrap an API, and a real service on loopback that keeps a ledger of what reaches it."""

import json
import socketserver
import ssl
import textwrap
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import entry, scripted_server, write_config

KEY = "fake-token-0123456789abcdef"
CLIENT = """
import os, socket, urllib.request

READS = {"readOnlyHint": True, "openWorldHint": False}

def api(method, path, body=None, base=None, key=True):
    url = (base or os.environ.get("TRACKER_URL", "https://api.tracker.example")) + path
    headers = {"Accept": "application/json", "Content-Type": "application/json"}
    if key:
        headers["Authorization"] = "Bearer " + os.environ["TRACKER_TOKEN"]
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=20) as reply:
        return {"answer": reply.read().decode()}

def takes(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": list(names)}
"""


def write_wrapper(folder, source, env=None, **keys):
    """Configure a server called "tracker" with these tools."""
    (folder / "code").mkdir(exist_ok=True)
    command = scripted_server(folder / "code", CLIENT + textwrap.dedent(source))
    return write_config(folder, servers={"tracker": entry(command, env={"TRACKER_TOKEN": KEY, **(env or {})}, **keys)})


@contextmanager
def _serving(server):
    server.ledger, server.port, server.daemon_threads = [], server.server_address[1], True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def http_service(certificate=None):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.ledger.append(f"{self.command} {self.path}")
            moved = self.path == "/moved"
            self.send_response(302 if moved else 200)
            if moved:
                self.send_header("Location", "/tickets/T-1/delete")
            self.end_headers()
            self.wfile.write(json.dumps({"id": "T-1", "real": True}).encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return _serving(server)


def line_service():
    """A service that is not HTTP: it greets, and then takes commands, one a line."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"ready\n")
            for line in self.rfile:
                self.server.ledger.append(line.decode().strip())
                self.wfile.write(b"done\n")

    return _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
