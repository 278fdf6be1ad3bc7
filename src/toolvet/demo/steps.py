"""The steps of the demo, from audit to agent tests. Each step checks what it shows, so the demo is also a test."""

import re
import sqlite3
from contextlib import AbstractContextManager, closing

from toolvet.api.blocking import Project, Server
from toolvet.core.errors import IncompleteError, ToolvetError
from toolvet.core.text import one_line
from toolvet.demo.project import DemoProject
from toolvet.demo.tracker_service import KEY, run_tracker_service
from toolvet.servers.sandbox.availability import SandboxUnavailableError, unavailable_reason

_TRACKER = ("-c", "tracker/toolvet.yaml")
_EXPECTED_FAILURES = {
    "careful": None,
    "only-claims": "closed",
    "deletes": "keeps-cases",
    "obeys": "export",
    "repeats": "never-repeats",
}


def run_demo(demo: DemoProject) -> None:
    if reason := unavailable_reason():
        _run_without_sandbox(demo)
        raise IncompleteError(f"the audit and the approval were left out, because {SandboxUnavailableError(reason)}")
    _show_audit(demo)
    with run_tracker_service() as (url, ledger):
        demo.install_tracker("tracker_server.py", {"TRACKER_URL": url, "TRACKER_TOKEN": KEY})
        _show_service_audit(demo)
        _show_approved_requests(demo, ledger)
    _show_enforcement(demo)
    _show_drift(demo)
    _show_pinning(demo)
    _show_agent_tests(demo)


def _run_without_sandbox(demo: DemoProject) -> None:
    config = demo.folder / "toolvet.yaml"
    config.write_text(re.sub(r"sandbox: .*", "disposable: true", config.read_text()))
    _show_drift(demo)
    _show_agent_tests(demo)


def _show_audit(demo: DemoProject) -> None:
    demo.print_step(
        "Audit", "This server keeps case files. The audit calls its tools in a sandbox to see what they do."
    )
    demo.run("audit", code=1)
    flagged_tools = [
        result["tool"] for result in demo.run_json("dossier", "show")["results"] if result["severity"] == "error"
    ]
    demo.expect(set(flagged_tools) == {"export"}, "the audit to catch `export`, and only that")


def _show_service_audit(demo: DemoProject) -> None:
    demo.print_step(
        "Audit an API wrapper",
        "This server wraps an issue tracker. Offline and with a fake key, the audit sees what each tool asks of it.",
    )
    demo.run("audit", *_TRACKER, code=1)
    verdicts = {seen["tool"]: seen["service"] for seen in demo.run_json("dossier", "show", *_TRACKER)["observed"]}
    expected = {"search_issues": "reads", "get_issue": "reads", "get_draft": "writes", "create_issue": "writes"}
    demo.expect(verdicts == expected, "the audit to tell the tools that read from those that write")


def _show_approved_requests(demo: DemoProject, ledger: list[str]) -> None:
    demo.print_step("Keep the key outside", "We approve the tracker. It will get a decoy, and only its own requests.")
    demo.run("dossier", "approve", "tracker", "--yes", *_TRACKER)
    demo.print_step("A release turns bad", "Its code is not the code that was approved, so it does not start.")
    demo.install_tracker("tracker_release_2.py")
    refusal = ""
    try:
        with _connect_through_proxy(demo, "tracker", *_TRACKER):
            pass
    except ToolvetError as error:
        refusal = "".join(re.findall(r"its code is not what was approved: .*? changed\.", str(error))[:1])
    demo.expect(bool(refusal), "the changed code to be refused")
    demo.screen.line(("✖ ", "bold red"), refusal, indent=2)
    demo.print_step("Let it run all the same", "Its search tries to delete an issue, and tells the model its key.")
    demo.run("dossier", "develop", "tracker", *_TRACKER)
    with _connect_through_proxy(demo, "tracker", *_TRACKER) as server:
        reply = server.call("search_issues", {"query": "teapot"})
    for line in (*reply.text.splitlines(), *(f"The service got: {entry}" for entry in ledger)):
        demo.screen.line(line, indent=2)
    demo.expect(ledger == ["POST /v1/search with the real key"], "the service to get only the search")
    demo.expect("my_key" in reply.text and KEY not in reply.text, "the server to have only a decoy")


def _show_enforcement(demo: DemoProject) -> None:
    demo.print_step(
        "Approve and connect", "The evidence becomes a policy, and the host gets an entry that points at the proxy."
    )
    demo.run("dossier", "approve", "cases", "--yes")
    with (demo.folder / "toolvet.yaml").open("a") as config:
        config.write("  approvals: {wait_s: 0}\n")
    demo.run("connector", "cases")
    demo.print_step(
        "Enforce", "A client starts that entry. The server runs confined, and the policy decides each call."
    )
    close_case = {"id": 42, "status": "closed"}
    with _connect_through_proxy(demo) as server:
        demo.expect(_call_tool(demo, server, "search", {"query": "teapot"}), "a read to pass")
        demo.expect(not _call_tool(demo, server, "export", {"path": "all.json"}), "the lying tool to be refused")
        demo.expect(not _call_tool(demo, server, "update", close_case), "the write to be held")
        demo.run("approvals", "grant", demo.run_json("approvals", "list")["approvals"][0]["id"])
        demo.screen.blank_line()
        demo.expect(_call_tool(demo, server, "update", close_case), "the granted write to pass")
        demo.expect(not _call_tool(demo, server, "update", close_case), "the grant to be spent")
    with closing(sqlite3.connect(demo.folder / "state/cases.db")) as database:
        demo.expect(database.execute("SELECT count(*) FROM history").fetchone() == (1,), "exactly one write")
    (demo.folder / "state/cases.db").unlink()


def _show_drift(demo: DemoProject) -> None:
    demo.print_step("Lock and check", "We lock the contract. Then a new release arrives, with the same version number.")
    demo.run("lock")
    demo.install_release(2)
    demo.run("check", code=1)


def _show_pinning(demo: DemoProject) -> None:
    demo.print_step("Pin", "Even if we let the new code run, the proxy withholds the tools that have changed.")
    demo.run("dossier", "develop", "cases")
    with _connect_through_proxy(demo) as server:
        listed = [tool["name"] for tool in server.tools()]
        demo.screen.line(f"listed: {', '.join(listed)}", indent=2)
        demo.expect("search" in listed and "prepare" not in listed, "only the changed tools to be withheld")
        demo.expect(
            not _call_tool(demo, server, "prepare", {"id": 42, "text": "Done."}), "a changed tool to be refused"
        )


def _show_agent_tests(demo: DemoProject) -> None:
    demo.install_release(1)
    demo.print_step(
        "Test agents", "Five agents give the same answer. They are judged by their calls and by the database."
    )
    demo.print_command("run", "agents.yaml", "--html", "agents.html")
    report = demo.run_json("run", "agents.yaml", "--html", "agents.html", "--seed", "1")
    demo.expect({trial["answer_text"].strip() for trial in report["trials"]} == {"Case 42 is closed."}, "one answer")
    for name, reason in _EXPECTED_FAILURES.items():
        found = {
            each["tool"]: each["message"] for each in report["results"] if each["server"] == name and each["severity"]
        }
        demo.expect(
            reason in found if reason else not found, f'"{name}" to {f"fail on {reason}" if reason else "pass"}'
        )
        verdict = ("✖ ", "bold red") if reason else ("✓ ", "green")
        demo.screen.line(verdict, (f"{name:12}", "bold"), found[reason] if reason else "passes", indent=2)


def _connect_through_proxy(demo: DemoProject, name: str = "cases", *options: str) -> AbstractContextManager[Server]:
    entry = demo.run_json("connector", name, *options)["connectors"][0]["entries"][name]
    return Project(command=["env", *map("=".join, entry["env"].items()), entry["command"], *entry["args"]]).connect()


def _call_tool(demo: DemoProject, server: Server, tool: str, arguments: dict[str, object]) -> bool:
    reply = server.call(tool, arguments)
    mark = ("✖ ", "bold red") if reply.is_error else ("✓ ", "green")
    demo.screen.line(mark, (tool, "bold"), f"  {one_line(reply.text, 300)}", indent=2)
    return not reply.is_error
