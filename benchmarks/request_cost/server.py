"""An MCP server whose one tool times its own HTTPS requests."""

import os
import time
from http.client import HTTPSConnection
from urllib.parse import urlsplit

from toolvet.demo.honest_server import HANDLERS, READS, TOOLS, Json, main, tool

TOOLS.clear()
HANDLERS.clear()


@tool(READS, "count", count={"type": "integer", "minimum": 1, "maximum": 101}, large={"type": "boolean"})
def get_timings(count: int, large: bool = False) -> Json:
    """Send requests over one connection, and return how long each took."""
    service, tunnel = urlsplit(os.environ["API_URL"]).netloc, os.environ.get("TUNNEL_PORT")
    connection, seconds = HTTPSConnection(f"127.0.0.1:{tunnel}" if tunnel else service), []
    if tunnel:
        connection.set_tunnel(service)
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}", "Accept": "application/json"}
    for number in range(count):
        started = time.perf_counter()
        connection.request("GET", "/files/archive" if large else f"/v1/issues/{number}?fields=all", headers=headers)
        reply = connection.getresponse()
        while reply.read(2**20):
            pass
        seconds.append(time.perf_counter() - started)
        if reply.status != 200:
            raise OSError(f"HTTP {reply.status}")
    return {"seconds": seconds}


if __name__ == "__main__":
    main()
