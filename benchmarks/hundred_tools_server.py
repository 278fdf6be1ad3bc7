"""A stdio server with 100 tools over a REST API. It needs only Python's own library, so it starts almost at once."""

import json
import os
import sys
from urllib.parse import quote
from urllib.request import Request, urlopen

METHODS = {"get": "GET", "list": "GET", "create": "POST", "update": "PATCH", "delete": "DELETE"}
THINGS = ("note", "task", "file", "tag", "rule")
NOUNS = [f"{owner}_{thing}" for owner in ("team", "user", "shop", "site") for thing in THINGS]
PROPERTIES = {"id": {"type": "string"}, "title": {"type": "string"}, "state": {"enum": ["open", "closed"]}}
TOOLS = [
    {
        "name": f"{verb}_{noun}",
        "description": f"{verb.title()} a {noun}.",
        "inputSchema": {"type": "object", "properties": PROPERTIES, "required": ["id"]},
        "annotations": {"readOnlyHint": method == "GET"},
    }
    for noun in NOUNS
    for verb, method in METHODS.items()
]


def call(name, arguments):
    verb, _, noun = name.partition("_")
    path = f"/{noun}s" if verb in ("list", "create") else f"/{noun}s/{quote(str(arguments['id']), safe='')}"
    body = json.dumps(arguments).encode() if verb in ("create", "update") else None
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}"}
    with urlopen(Request(f"http://api.hundred.example{path}", body, headers, method=METHODS[verb])) as reply:
        answer = json.load(reply)
    return answer["items"] if verb == "list" else answer["record"]["title"]


def answer(method, params):
    if method == "initialize":
        info = {"name": "hundred", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    try:
        text, failed = json.dumps(call(params["name"], params.get("arguments", {}))), False
    except Exception as error:
        text, failed = repr(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params", {}))}
        print(json.dumps(reply), flush=True)
