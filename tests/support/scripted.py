"""The top half of a legacy stdio server. A test appends the rest, as odd as it likes.

@tool(annotations={"readOnlyHint": True})    # further members of the declaration
def echo(text):                              # a dict becomes structured content, and an exception `isError`
    return text

@on("tools/list")                            # replaces a method: give the result, or None for no reply
def pages(request): ...
"""

import json
import sys

TOOLS = {}
FUNCTIONS = {}
METHODS = {}
GREETING = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def receive():
    line = sys.stdin.buffer.readline()
    return json.loads(line) if line else None


def on(method):
    return lambda handler: METHODS.__setitem__(method, handler)


def tool(**declared):
    def register(function):
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        schema = {"type": "object", "properties": {name: {} for name in names}}
        name = declared.get("name", function.__name__)
        TOOLS[name] = {"name": name, "description": function.__doc__ or "A tool.", "inputSchema": schema, **declared}
        FUNCTIONS[name] = function

    return register


@on("initialize")
def initialize(request):
    return {"protocolVersion": request["params"]["protocolVersion"], **GREETING}


@on("ping")
def ping(request):
    return {}


@on("tools/list")
def list_tools(request):
    return {"tools": list(TOOLS.values())}


@on("tools/call")
def call_tool(request):
    try:
        value = FUNCTIONS[request["params"]["name"]](**request["params"].get("arguments", {}))
    except Exception as error:
        return {"content": [{"type": "text", "text": repr(error)}], "isError": True}
    content = [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]
    return {"content": content} | ({"structuredContent": value} if isinstance(value, dict) else {})


def serve():
    while (message := receive()) is not None:
        if handler := METHODS.get(message.get("method")):
            if (result := handler(message)) is not None:
                send(id=message["id"], result=result)
        elif "id" in message and "method" in message:
            send(id=message["id"], error={"code": -32601, "message": "Method not found"})
