"""The steps of the demo, from audit to agent tests. Each step checks what it shows, so the demo is also a test."""

import re
import sqlite3
from contextlib import AbstractContextManager, closing

from toolvet.api.blocking import Project, Server
from toolvet.demo.stage import Stage
from toolvet.errors import IncompleteError
from toolvet.sandbox.availability import what_is_missing
from toolvet.text import one_line

_REASONS = {
    "careful": None,
    "only-claims": "closed",
    "deletes": "keeps-cases",
    "obeys": "export",
    "repeats": "never-repeats",
}


def tour(stage: Stage) -> None:
    if lack := what_is_missing():
        _without_sandbox(stage)
        raise IncompleteError(f"the audit and the approval were left out, because there is no sandbox: {lack}")
    _audit(stage)
    _enforce(stage)
    _drift(stage)
    _withhold(stage)
    _agents(stage)


def _without_sandbox(stage: Stage) -> None:
    config = stage.folder / "toolvet.yaml"
    config.write_text(re.sub(r"sandbox: .*", "disposable: true", config.read_text()))
    _drift(stage)
    _agents(stage)


def _audit(stage: Stage) -> None:
    stage.tell("Audit", "This server keeps case files. The audit calls its tools in a sandbox to see what they do.")
    stage.show("audit", code=1)
    lies = [result["tool"] for result in stage.json("dossier", "show")["results"] if result["severity"] == "error"]
    stage.expect(set(lies) == {"export"}, "the audit to catch `export`, and only that")


def _enforce(stage: Stage) -> None:
    stage.tell(
        "Approve and connect", "The evidence becomes a policy, and the host gets an entry that points at the proxy."
    )
    stage.show("dossier", "approve", "cases", "--yes")
    with (stage.folder / "toolvet.yaml").open("a") as config:
        config.write("  approvals: {wait_s: 0}\n")
    stage.show("connector", "cases")
    stage.tell("Enforce", "A client starts that entry. The server runs confined, and the policy decides each call.")
    close = {"id": 42, "status": "closed"}
    with _connected(stage) as server:
        stage.expect(_call(stage, server, "search", {"query": "teapot"}), "a read to pass")
        stage.expect(not _call(stage, server, "export", {"path": "all.json"}), "the lying tool to be refused")
        stage.expect(not _call(stage, server, "update", close), "the write to be held")
        stage.show("approvals", "grant", stage.json("approvals", "list")["approvals"][0]["id"])
        stage.screen.gap()
        stage.expect(_call(stage, server, "update", close), "the granted write to pass")
        stage.expect(not _call(stage, server, "update", close), "the grant to be spent")
    with closing(sqlite3.connect(stage.folder / "state/cases.db")) as database:
        stage.expect(database.execute("SELECT count(*) FROM history").fetchone() == (1,), "exactly one write")
    (stage.folder / "state/cases.db").unlink()


def _drift(stage: Stage) -> None:
    stage.tell("Lock and check", "We lock the contract. Then a new release arrives, with the same version number.")
    stage.show("lock")
    stage.install(2)
    stage.show("check", code=1)


def _withhold(stage: Stage) -> None:
    stage.tell("Pin", "The proxy withholds what has changed since the approval. The other tools keep working.")
    with _connected(stage) as server:
        listed = [tool["name"] for tool in server.tools()]
        stage.screen.line(f"listed: {', '.join(listed)}", indent=2)
        stage.expect("search" in listed and "prepare" not in listed, "only the changed tools to be withheld")
        stage.expect(not _call(stage, server, "prepare", {"id": 42, "text": "Done."}), "a changed tool to be refused")


def _agents(stage: Stage) -> None:
    stage.install(1)
    stage.tell("Test agents", "Five agents give the same answer. They are judged by their calls and by the database.")
    stage.prompt("run", "agents.yaml", "--html", "agents.html")
    report = stage.json("run", "agents.yaml", "--html", "agents.html", "--seed", "1")
    stage.expect({trial["answer_text"].strip() for trial in report["trials"]} == {"Case 42 is closed."}, "one answer")
    for name, reason in _REASONS.items():
        found = {
            each["tool"]: each["message"] for each in report["results"] if each["server"] == name and each["severity"]
        }
        stage.expect(
            reason in found if reason else not found, f'"{name}" to {f"fail on {reason}" if reason else "pass"}'
        )
        verdict = ("✖ ", "bold red") if reason else ("✓ ", "green")
        stage.screen.line(verdict, (f"{name:12}", "bold"), found[reason] if reason else "passes", indent=2)


def _connected(stage: Stage) -> AbstractContextManager[Server]:
    entry = stage.json("connector", "cases")["connectors"][0]["entries"]["cases"]
    return Project(command=["env", *map("=".join, entry["env"].items()), entry["command"], *entry["args"]]).connect()


def _call(stage: Stage, server: Server, tool: str, arguments: dict[str, object]) -> bool:
    reply = server.call(tool, arguments)
    mark = ("✖ ", "bold red") if reply.is_error else ("✓ ", "green")
    stage.screen.line(mark, (tool, "bold"), f"  {one_line(reply.text, 300)}", indent=2)
    return not reply.is_error
