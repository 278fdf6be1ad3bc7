"""One small server, built on each of the official SDKs.

Its tools are `echo(text)`, `add(a, b)`, `fail()`, `count(to)`, which reports progress, `wait(seconds, marker)`,
which writes `started` and then `cancelled` or `finished` to the marker file, and `ask()`, which elicits a name.
It also has the resource `note://hello`, a template and the prompt `greet(name)`.
"""

import subprocess
import sys
from contextlib import contextmanager

from tests.support import NODE, ROOT, free_port, is_listening, wait_until

PYTHONS = {"mcp1": str(ROOT / ".cache/mcp1/bin/python"), "mcp2": sys.executable}
COMMANDS = {
    **{sdk: [python, str(ROOT / "tests/peers/python_server.py")] for sdk, python in PYTHONS.items()},
    "typescript": [NODE, str(ROOT / "tests/peers/node/server.mjs")],
}
"""Each serves stdio, unless `http PORT` or `sse PORT` follows."""


@contextmanager
def listening(sdk, transport):
    """Gives the URL."""
    port = free_port()
    with subprocess.Popen([*COMMANDS[sdk], transport, str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            server.kill()
