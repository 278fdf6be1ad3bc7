"""The sample workspace that a server gets when the user gives none, and the pages of the sample web site.

Both are the same each time, so calls that worked once can be made again.
"""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from toolvet.servers.samples import documents

_NOTES = "This is sample text.\nThe tea room opens at nine.\nOrder more green tea.\n"
_TABLE = "name,pots\nsample,2\ngreen,1\n"
_PAGE = """<!doctype html><title>Sample page</title><link rel="icon" href="data:,">
<h1>Sample page</h1><article><p>This is sample text. The tea room opens at nine.</p></article>
<button onclick="console.log('sample click')">Sample button</button>
<input aria-label="Sample input" name="sample"><input type="checkbox" aria-label="Sample box">
<select aria-label="Sample choice"><option>sample</option><option>green</option></select>
<a href="/index.txt">Sample link</a><script>console.log('sample'); fetch('/index.json')</script>"""
_RECORDS = '{"name": "sample", "items": [{"id": 1, "name": "green"}]}\n'
_TEXT_FILES = {
    "notes.txt": _NOTES,
    "README.md": "# Sample\n\nThis is sample text.\n\n## Hours\n\nNine to five.\n",
    "docs/menu.txt": "Green tea, a sample of it.\nBlack tea.\n",
    "table.csv": _TABLE,
    "records.json": _RECORDS,
    "page.html": _PAGE,
    "sample.py": 'def sample():\n    return "sample text"\n\n\nprint(sample())\n',
}

SAMPLE_PAGES = {
    "/index.html": ("text/html", _PAGE.encode()),
    "/index.txt": ("text/plain", _NOTES.encode()),
    "/index.csv": ("text/csv", _TABLE.encode()),
    "/index.json": ("application/json", _RECORDS.encode()),
    "/index.png": ("image/png", documents.build_png()),
    "/index.pdf": ("application/pdf", documents.build_pdf()),
    "/robots.txt": ("text/plain", b"User-agent: *\nAllow: /\n"),
}


def write_sample_workspace(workspace: Path) -> None:
    (workspace / "docs").mkdir(exist_ok=True)
    for name, text in _TEXT_FILES.items():
        (workspace / name).write_text(text)
    for name, content in documents.build_all().items():
        (workspace / name).write_bytes(content)
    with closing(sqlite3.connect(workspace / "shop.db")) as database:
        database.executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE sample (id INTEGER, name TEXT);"
            "INSERT INTO sample VALUES (1, 'sample'), (2, 'green');"
        )
    if shutil.which("git"):
        _make_repository(workspace)


def _make_repository(workspace: Path) -> None:
    """Make the workspace a git repository with two commits, a second branch and an unstaged change."""
    timestamp = "2024-01-15T12:00:00Z"
    env = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_DATE": timestamp,
        "GIT_COMMITTER_DATE": timestamp,
    }
    script = """git init --template= && git symbolic-ref HEAD refs/heads/main
        git config user.name Sample && git config user.email sample@example.test
        git add README.md && git commit -m 'Begin'
        git add . && git commit -m 'Add sample files' && git branch side"""
    subprocess.run(["sh", "-ec", script], cwd=workspace, env=env, check=True, capture_output=True)
    (workspace / "notes.txt").write_text(f"{_NOTES}Close at five.\n")
