"""The project that the tutorial starts from: one server, and a host's file that names it."""

import json
from importlib.resources import files
from pathlib import Path


def write_tutorial_project(folder: Path) -> None:
    entry = {"command": "python3", "args": ["server.py"], "env": {"CASES_DB": "data/cases.db"}}
    (folder / "data").mkdir(parents=True)
    (folder / "server.py").write_text((files(__package__) / "cases_server.py").read_text())
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"cases": entry}}, indent=2) + "\n")
