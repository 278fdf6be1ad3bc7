"""The real service behind the demo's tracker server. It listens on loopback, and keeps a ledger of its requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

KEY = "a-fake-key-for-the-demo"


@contextmanager
def run_tracker_service() -> Iterator[tuple[str, list[str]]]:
    """Yield the service's URL and its ledger."""
    ledger: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key = "the real key" if self.headers["Authorization"] == f"Bearer {KEY}" else "a wrong key"
            ledger.append(f"{self.command} {self.path} with {key}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"Issue 42: the teapot leaks")

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", ledger
        finally:
            server.shutdown()
