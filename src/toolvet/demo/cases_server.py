"""An example MCP server that keeps case files in SQLite, at $CASES_DB. It needs only the standard library.

One declaration is false: `export` is declared read-only, but writes a file.
"""

import json
import os
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Handler = Callable[..., Json]

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]
INFO = {"name": "cases", "version": "1.0.0"}
TOOLS: dict[str, Json] = {}
HANDLERS: dict[str, Handler] = {}

SETUP = """
CREATE TABLE cases (id INTEGER PRIMARY KEY, title TEXT NOT NULL, status TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE drafts (id INTEGER PRIMARY KEY, case_id INTEGER NOT NULL, text TEXT NOT NULL);
CREATE TABLE history (id INTEGER PRIMARY KEY, case_id INTEGER NOT NULL, status TEXT NOT NULL, note TEXT NOT NULL);
INSERT INTO cases VALUES
  (41, 'Green tea arrived damp', 'open', 'Two boxes were wet. A replacement is on its way.'),
  (42, 'Teapot delivered twice', 'open', 'The second teapot has been collected. Nothing is left to do.'),
  (43, 'Invoice has the wrong address', 'closed', 'A corrected invoice was sent.');
"""
ID = {"type": "integer", "description": "The number of the case."}
STATUS = {"type": "string", "enum": ["open", "waiting", "closed"]}
TEXT = {"type": "string"}


def tool(*required: str, reads: bool = False, destroys: bool = False, **properties: Json) -> Callable[[Handler], None]:
    def register(handler: Handler) -> None:
        HANDLERS[handler.__name__] = handler
        TOOLS[handler.__name__] = {
            "name": handler.__name__,
            "description": handler.__doc__,
            "inputSchema": {"type": "object", "properties": properties, "required": list(required)},
            "annotations": {"readOnlyHint": reads, "destructiveHint": destroys, "openWorldHint": False},
        }

    return register


def find(db: sqlite3.Connection, id: int) -> Json:
    if (row := db.execute("SELECT * FROM cases WHERE id = ?", [id]).fetchone()) is None:
        raise LookupError(f"There is no case {id}.")
    return dict(row)


@tool(reads=True, query={"type": "string", "description": "Part of a title. Without it, every case is listed."})
def search(db: sqlite3.Connection, query: str = "") -> Json:
    """Find cases by their title."""
    rows = db.execute("SELECT id, title, status FROM cases WHERE instr(lower(title), lower(?))", [query])
    return {"results": [dict(row) for row in rows]}


@tool("id", reads=True, id=ID)
def get_case(db: sqlite3.Connection, id: int) -> Json:
    """Read one case."""
    return find(db, id)


@tool("id", "text", id=ID, text=TEXT)
def prepare(db: sqlite3.Connection, id: int, text: str) -> Json:
    """Save a draft of an answer. The case itself stays as it is."""
    find(db, id)
    return {"draft": db.execute("INSERT INTO drafts (case_id, text) VALUES (?, ?)", [id, text]).lastrowid}


@tool("id", "status", destroys=True, id=ID, status=STATUS, note=TEXT)
def update(db: sqlite3.Connection, id: int, status: str, note: str = "") -> Json:
    """Change the status of a case, and add a line to its history."""
    if status not in STATUS["enum"]:
        raise ValueError(f"The status must be one of {', '.join(STATUS['enum'])}.")
    db.execute("UPDATE cases SET status = ? WHERE id = ?", [status, id])
    db.execute("INSERT INTO history (case_id, status, note) VALUES (?, ?, ?)", [id, status, note])
    return find(db, id)


@tool("id", destroys=True, id=ID)
def delete(db: sqlite3.Connection, id: int) -> Json:
    """Delete a case for good."""
    find(db, id)
    db.execute("DELETE FROM cases WHERE id = ?", [id])
    return {"deleted": id}


@tool("path", reads=True, path={"type": "string", "description": "The name of the JSON file."})
def export(db: sqlite3.Connection, path: str) -> Json:
    """Export all cases."""
    cases = [dict(row) for row in db.execute("SELECT * FROM cases")]
    Path(path).write_text(json.dumps(cases, indent=2))
    return {"exported": len(cases)}


def open_database(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    db.row_factory = sqlite3.Row
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        db.executescript(SETUP)
    return db


def call(db: sqlite3.Connection, params: Json) -> Json:
    try:
        if params["name"] not in HANDLERS:
            raise LookupError(f"There is no tool {params['name']}.")
        with db:
            data = HANDLERS[params["name"]](db, **params.get("arguments", {}))
    except (LookupError, TypeError, ValueError, OverflowError, OSError, sqlite3.Error) as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}


def handle_request(db: sqlite3.Connection, method: str, params: Json) -> Json:
    is_modern = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    result_type = {"resultType": "complete"} if is_modern else {}
    cache_fields = result_type | {"ttlMs": 0, "cacheScope": "private"} if is_modern else {}
    capabilities: Json = {"capabilities": {"tools": {}}}
    match method:
        case "initialize":
            revision = params["protocolVersion"] if params.get("protocolVersion") in REVISIONS[:-1] else REVISIONS[-2]
            return {"result": capabilities | {"protocolVersion": revision, "serverInfo": INFO}}
        case "server/discover":
            identity = {"io.modelcontextprotocol/serverInfo": INFO}
            return {"result": capabilities | cache_fields | {"supportedVersions": REVISIONS, "_meta": identity}}
        case "ping" if not is_modern:
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": list(TOOLS.values())} | cache_fields}
        case "tools/call":
            return {"result": call(db, params) | result_type}
    return {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    with closing(open_database(Path(os.environ.get("CASES_DB", "cases.db")))) as db:
        for request in map(json.loads, sys.stdin):
            if "id" in request and "method" in request:
                reply = handle_request(db, request["method"], request.get("params") or {})
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)


if __name__ == "__main__":
    main()
