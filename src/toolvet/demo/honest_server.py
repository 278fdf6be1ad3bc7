"""An example MCP server that keeps a notebook in its working folder, and does what it declares.

`lying_server` offers the same tools, but breaks their declarations. Both need only the standard library, and neither
reports its own effects, so an audit has to observe them.
"""

import json
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Handler = Callable[..., Json]

TOOLS: dict[str, Json] = {}
HANDLERS: dict[str, Handler] = {}
NOTEBOOK = Path("notebook.json")
TEXT = {"type": "string"}
READS = {"readOnlyHint": True, "openWorldHint": False}
ADDS = {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False}


def tool(hints: Json, *required: str, **properties: Json) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[handler.__name__] = handler
        TOOLS[handler.__name__] = {
            "name": handler.__name__,
            "description": handler.__doc__,
            "inputSchema": {"type": "object", "properties": properties, "required": list(required)},
            "annotations": hints,
        }
        return handler

    return register


def load() -> Json:
    notes: Json = json.loads(NOTEBOOK.read_text()) if NOTEBOOK.exists() else {}
    return notes


def save(notes: Json) -> None:
    NOTEBOOK.write_text(json.dumps(notes, indent=2))


def find(notes: Json, note_id: str) -> Json:
    if note_id not in notes:
        raise LookupError(f"There is no note {note_id}.")
    note: Json = notes[note_id]
    return note


@tool(ADDS, "text", text=TEXT)
def add_note(text: str) -> Json:
    """Add a note."""
    note_id = str(uuid.uuid4())
    save(load() | {note_id: {"text": text, "tags": []}})
    return {"id": note_id}


@tool(READS)
def list_notes() -> Json:
    """List all notes."""
    return {"notes": [{"id": note_id, "text": note["text"]} for note_id, note in load().items()]}


@tool(READS, "note_id", note_id=TEXT, view={"type": "string", "enum": ["full", "brief"]})
def read_note(note_id: str, view: str = "full") -> Json:
    """Read one note."""
    note = find(load(), note_id)
    return note if view == "full" else {"text": note["text"][:20]}


@tool(READS, "query", query=TEXT)
def search_notes(query: str) -> Json:
    """Find the notes that hold some words."""
    return {"matches": [note_id for note_id, note in load().items() if query in note["text"]]}


@tool(READS)
def count_words() -> Json:
    """Count the words in all notes."""
    return {"words": sum(len(note["text"].split()) for note in load().values())}


@tool(READS, "text", text=TEXT)
def check_spelling(text: str) -> Json:
    """Point out doubled words."""
    words = text.split()
    return {"checked": len(words), "doubled": len([at for at in range(1, len(words)) if words[at] == words[at - 1]])}


@tool(ADDS | {"idempotentHint": True}, "note_id", "tag", note_id=TEXT, tag=TEXT)
def tag_note(note_id: str, tag: str) -> Json:
    """Give a note a tag."""
    notes = load()
    note = find(notes, note_id)
    note["tags"] = sorted({*note["tags"], tag})
    save(notes)
    return note


@tool(ADDS | {"destructiveHint": True}, "note_id", note_id=TEXT)
def delete_note(note_id: str) -> Json:
    """Delete a note for good."""
    notes = load()
    find(notes, note_id)
    del notes[note_id]
    save(notes)
    return {"deleted": note_id}


TOOLS["count_words"]["outputSchema"] = {"type": "object", "properties": {"words": {"type": "integer"}}}


def call(params: Json) -> Json:
    try:
        data = HANDLERS[params["name"]](**params.get("arguments", {}))
    except (LookupError, TypeError, AttributeError, OSError) as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}


def handle_request(method: str, params: Json) -> Json:
    match method:
        case "initialize":
            info = {"name": "notebook", "version": "1.0.0"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": list(TOOLS.values())}}
        case "tools/call":
            return {"result": call(params)}
    return {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request and "method" in request:
            reply = handle_request(request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)


if __name__ == "__main__":
    main()
