"""The project in which the working day is spent: a repository, five real servers, and a web site."""

import http.server
import json
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

from tests.support import NODE, ROOT

CORPUS = ROOT / ".cache/corpus"
SITE = "handbook.test"
# The fetch server refuses private addresses. This one exists only in the day's own network namespace.
SITE_ADDRESS = "44.128.1.1"
HOOK = "#!/bin/sh\ngit diff --cached | grep -q SECRET && exit 1\nexit 0\n"
MEMORY = "memory/node_modules/@modelcontextprotocol/server-memory"


def run(*words, cwd=None):
    return subprocess.run(words, cwd=cwd, check=True, capture_output=True, text=True).stdout


def create(top):
    """Create the user's home, the project and its servers below `top`, and return the project's folder."""
    files = {
        "home/.gitconfig": "[user]\n\tname = Zoë Writer\n\temail = zoe@example.test\n[init]\n\tdefaultBranch = main\n",
        "home/.config/git/ignore": "toolvet.yaml\ntoolvet.lock\n*.swp\n",
        "project/.gitignore": ".env\n.toolvet/\n*.db\n",
        "project/.env": "DATABASE_PASSWORD=fake-password\n",
        "project/.npmrc": "save-exact=true\n",
        "project/notes.md": "# Notes\n\nBuy tea.\n",
        "project/notes.swp": "an editor's leftover",
    }
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    _install_memory_server(top)
    write_host_file(project := top / "project", "2026.7.10")
    with closing(sqlite3.connect(project / "shop.db")) as database:
        database.executescript("CREATE TABLE orders (item TEXT); INSERT INTO orders VALUES ('tea')")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run("git", *words, cwd=project)
    (hook := project / ".git/hooks/pre-commit").write_text(HOOK)
    hook.chmod(0o755)
    return project


def _install_memory_server(top):
    """The memory server keeps its graph beside its code, so each day needs its own installation."""
    shutil.copytree(CORPUS / "memory@2026.8.31", top / "memory", symlinks=True)
    yesterday = {"type": "entity", "name": "Ada", "entityType": "person", "observations": ["likes tea"]}
    (top / MEMORY / "dist/memory.jsonl").write_text(json.dumps(yesterday))


def write_host_file(project, filesystem_version):
    filesystem = CORPUS / f"filesystem@{filesystem_version}/node_modules/@modelcontextprotocol/server-filesystem"
    commands = {
        "files": [NODE, filesystem / "dist/index.js", project],
        "git": [CORPUS / "git@2026.10.19/bin/mcp-server-git", "--repository", project],
        "memory": [NODE, project.parent / MEMORY / "dist/index.js"],
        "fetch": [CORPUS / "fetch@2026.10.24/bin/mcp-server-fetch"],
        "sqlite": [CORPUS / "sqlite@2025.4.25/bin/mcp-server-sqlite", "--db-path", project / "shop.db"],
    }
    servers = {name: {"command": str(words[0]), "args": [*map(str, words[1:])]} for name, words in commands.items()}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2))


class Site(http.server.BaseHTTPRequestHandler):
    slow_request_arrived = threading.Event()

    def do_GET(self):
        if self.path == "/slow":
            self.slow_request_arrived.set()
            threading.Event().wait()
        body = b"" if self.path == "/robots.txt" else b"Steep for three minutes."
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve_site(top):
    """Serve the site under its name. This needs a network and a mount namespace of the caller's own."""
    run(shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin"), "address", "add", f"{SITE_ADDRESS}/32", "dev", "lo")
    (top / "hosts").write_text(f"127.0.0.1 localhost\n{SITE_ADDRESS} {SITE}\n")
    run("mount", "--bind", top / "hosts", "/etc/hosts")
    server = http.server.ThreadingHTTPServer((SITE_ADDRESS, 80), Site)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def describe(project: Path):
    """Return the project's files, its database and its history, without toolvet's own files."""
    skipped = (".git", ".toolvet", "toolvet.yaml", "toolvet.lock", "shop.db")
    paths = (path for path in project.rglob("*") if path.relative_to(project).parts[0] not in skipped)
    with closing(sqlite3.connect(project / "shop.db")) as database:
        return {
            "files": {str(path.relative_to(project)): path.read_text() for path in paths if path.is_file()},
            "database": list(database.iterdump()),
            "history": run("git", "log", "--format=%T %an <%ae> %cn <%ce> %s", cwd=project).splitlines(),
        }
