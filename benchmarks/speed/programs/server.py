"""A stdio server that does next to nothing, so that what stands in front of it is what gets measured."""

import json
import sys
from functools import cache


def declare(name, read_only, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": name, "inputSchema": schema, "annotations": {"readOnlyHint": read_only}}


TOOLS = [
    declare("echo", True, text={"type": "string", "maxLength": 1000}),
    declare("save", False, text={"type": "string", "maxLength": 1000}),
    declare("big", True, size={"type": "integer"}),
    *(declare(f"other_{number}", False, path={"type": "string"}) for number in range(18)),
]


def said(text):
    return json.dumps({"content": [{"type": "text", "text": text}]})


@cache
def prose(size):
    line = 'The "quick" brown fox asked for 12 cups of tea, and jumped over the lazy dog.\n'
    return said((line * (size // len(line) + 1))[:size])


def result_of(method, params):
    if method == "tools/call":
        arguments = params["arguments"]
        return prose(arguments["size"]) if params["name"] == "big" else said(arguments["text"])
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "trivial", "version": "1"}}
        return json.dumps({"protocolVersion": params["protocolVersion"], **about})
    return {"tools/list": json.dumps({"tools": TOOLS}), "ping": "{}"}.get(method)


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        result = result_of(request["method"], request.get("params"))
        ending = f'"result":{result}' if result else '"error":{"code":-32601,"message":"Method not found"}'
        sys.stdout.buffer.write(f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},{ending}}}\n'.encode())
        sys.stdout.buffer.flush()
