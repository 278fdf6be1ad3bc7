"""The baseline for `toolvet tools`: start a server, greet it, and print its tools."""

import json
import subprocess
import sys


def send(server, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())["result"] if "id" in message else None


with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bare", "version": "1"}}
    send(server, id=1, method="initialize", params=greeting)
    send(server, method="notifications/initialized")
    print(json.dumps(send(server, id=2, method="tools/list"), indent=2))
