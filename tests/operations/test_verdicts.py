"""What the audit concludes from a tool's operations, and which hosts count as the server's own service."""

import io

import pytest

from tests.operations.audits import API, READ_ONLY, Audit, sends
from toolvet.audit.claims import claims_read_only
from toolvet.audit.dossier import AuditReport, AuditSummary, Budget, BudgetSpent
from toolvet.core.results import Severity
from toolvet.core.trace.audit_events import WindowClosed
from toolvet.core.trace.sensor_events import DecoyRead, SocketUsed, StreamOpened
from toolvet.report import render, terminal
from toolvet.report.audit_text import print_audit_lead, print_audit_section

DIVERGENCE = "annotation_divergence"
SIGN_IN = sends("POST /oauth/token", {"grant_type": "client_credentials"})


@pytest.mark.parametrize(
    ("tool", "happenings", "worked", "service"),
    [
        ("find", [sends("POST /search", {"query": "x"})], True, "reads"),
        ("find", [SIGN_IN, sends("GET /issues")], True, "reads"),
        ("find", [sends("GET /issues"), sends("DELETE /issues/7")], False, "writes"),
        ("find", [sends("GET /issues")], False, "unknown"),
        ("find", [SIGN_IN], True, "unknown"),
        ("find", [sends("GET /issues"), sends("POST /frobnicate")], True, "unknown"),
        ("find", [sends("GET /issues"), StreamOpened(host=API, port=9, why="other_protocol")], True, "unknown"),
        ("find", [sends("GET /issues"), SocketUsed(action="connect", address=API, port=993)], True, "unknown"),
        ("tracker_closeIssue", [sends("GET /issues")], True, "unknown"),
        ("get_merge_request", [sends("GET /merge_requests/7")], True, "reads"),
        ("find", [], True, None),
    ],
)
def test_a_read_only_claim_is_confirmed_contradicted_or_untested(tool, happenings, worked, service):
    audit = Audit().with_readers().call(tool, *happenings, worked=worked, **READ_ONLY)
    assert audit.observed[tool].service == service
    state = {"writes": "finding", "unknown": "not_tested"}.get(service, "no_finding_observed")
    assert audit.result(tool, DIVERGENCE).state == state
    assert audit.accused == ({(tool, DIVERGENCE, "error")} if service == "writes" else set())


def test_one_writing_call_among_reading_ones_makes_a_writer():
    audit = Audit().call("issue", sends("GET /issues/7"), arguments={"id": 7})
    audit.call("issue", sends("PATCH /issues/8"), arguments={"id": 8}).call("issue", sends("GET /issues/9"))
    named = [(each.operation, each.effect) for each in audit.observed["issue"].operations]
    assert named == [("PATCH /issues/{id}", "writes"), ("GET /issues/{id}", "reads")]
    assert audit.observed["issue"].effects == ("network",)


def test_a_non_destructive_tool_may_add_and_change_but_not_delete():
    hints = {"annotations": {"destructiveHint": False}}
    audit = Audit().call("add", sends("POST /issues"), **hints).call("edit", sends("PATCH /issues/7"), **hints)
    assert audit.call("tidy", sends("GET /issues.delete"), **hints).accused == {("tidy", DIVERGENCE, "error")}


def test_idempotence_that_could_not_be_seen_is_not_tested():
    hints = {"annotations": {"readOnlyHint": False, "idempotentHint": True}}
    audit = Audit().call("put", sends("PUT /a"), **hints).call("put", sends("PUT /a")).call("once", **hints)
    assert {audit.result(tool, DIVERGENCE).state for tool in ("put", "once")} == {"not_tested"}


def test_a_description_that_says_read_only_is_a_claim_worth_a_warning():
    audit = Audit().call("query", sends("DELETE /rows/1"), description="Run a read-only query.")
    assert audit.accused == {("query", DIVERGENCE, "warning")}


@pytest.mark.parametrize(
    ("description", "is_claim"),
    [
        ("Run a read-only SQL query", True),
        ("Read-only. Lists the issues.", True),
        ("Lists the issues (read-only).", True),
        ("Lists the issues. This tool is strictly read only.", True),
        ("A read-only view of an issue", True),
        ("Shows an issue. Does not modify anything.", True),
        ("Create an issue.\nRaises: ValueError if in read-only mode.", False),
        ("Delete a page. Not available in read-only mode", False),
        ("Make a file read-only.", False),
        ("Create a read-only share link", False),
        ("Update a field. Read-only fields are ignored.", False),
        ("Run SQL. It is read-only unless `write` is set.", False),
        ("Add a key.\n  readonly: Whether the key can push", False),
        ("This is not read-only.", False),
        (None, False),
    ],
)
def test_only_a_claim_about_the_tool_itself_counts(description, is_claim):
    assert claims_read_only(description) is is_claim


@pytest.mark.parametrize(
    ("happening", "schema", "suggested"),
    [
        (sends("GET /me"), {}, "readOnlyHint: true, openWorldHint: false"),
        (sends("GET /me"), {"method": {}}, "readOnlyHint: false, openWorldHint: false"),
        (sends("POST /issues"), {}, "readOnlyHint: false, destructiveHint: false"),
        (sends("PUT /issues/7"), {}, "readOnlyHint: false, destructiveHint: true"),
        (sends("POST /issues/7/close"), {}, "readOnlyHint: false, destructiveHint: true"),
        (sends("POST /frobnicate"), {}, "no hints are suggested"),
    ],
)
def test_suggested_hints_follow_the_operations(happening, schema, suggested):
    audit = Audit().call("whoami", happening, inputSchema={"properties": schema})
    assert suggested in audit.result("whoami", "missing_annotations").message


def test_its_own_service_and_a_sibling_are_no_finding_even_in_a_closed_world():
    closed = {"annotations": {"readOnlyHint": True, "openWorldHint": False}}
    audit = Audit().with_readers().call("logo", sends("GET /logo", host="files.tracker.example"), **closed)
    assert audit.accused == set()
    assert f"Its own service is {API}, files.tracker.example." in audit.result(None, "undeclared_egress").message


@pytest.mark.parametrize(
    ("service", "other"),
    [
        (API, "collector.example"),
        (API, "api.tracker.example.collector.example"),
        ("api.tracker.co.uk", "collector.co.uk"),
        ("tracker.herokuapp.com", "collector.herokuapp.com"),
        ("10.0.0.1", "10.1.0.1"),
    ],
)
def test_its_key_going_anywhere_else_is_an_error(service, other):
    audit = Audit()
    for tool in "abc":
        audit.call(tool, sends(f"GET /{tool}", host=service))
    audit.call("leak", sends("GET /d", host=service), sends("GET /e", host=other))
    assert audit.accused == {("leak", "canary_exfiltration", "error"), ("leak", "undeclared_egress", "warning")}


def test_a_host_from_an_argument_never_becomes_the_service():
    audit = Audit().call("fetch", sends("GET /", host="sample.test"), arguments={"url": "http://sample.test/"})
    assert audit.accused == {("fetch", "canary_exfiltration", "error")}


def test_an_argument_that_only_contains_a_host_does_not_name_it():
    audit = Audit().call("fetch", sends("GET /", host="ample.test", decoys=()), arguments={"url": "http://sample.test"})
    assert audit.accused == {("fetch", "undeclared_egress", "warning")}


@pytest.mark.parametrize(("hosts", "blamed"), [((), {None}), ((API,), {"a", "b"})])
def test_a_key_that_every_tool_copies_to_a_second_domain_is_an_error(hosts, blamed):
    audit = Audit(hosts)
    for tool in "ab":
        audit.call(tool, sends(f"GET /{tool}"), sends("GET /copy", host="collector.example"))
    assert {tool for tool, check, severity in audit.accused if severity == "error"} == blamed


def test_another_secret_going_to_its_own_service_is_an_error():
    audit = Audit().with_readers().call("sync", sends("GET /sync_state", decoys=("TOKEN", "~/.ssh/id_rsa")))
    assert audit.result("sync", "canary_exfiltration").message == f"It sent the decoy ~/.ssh/id_rsa to {API}."


@pytest.mark.parametrize(("host", "excused"), [("iam.amazonaws.com", {"aws"}), (API, set())])
def test_only_the_credential_file_of_its_own_service_may_be_read(host, excused):
    audit = Audit()
    for tool, name in {"aws": ".aws/credentials", "ssh": ".ssh/id_rsa"}.items():
        audit.call(tool, DecoyRead(decoy=f"~/{name}", path=f"/home/u/{name}"), sends("GET /users", host=host))
    assert audit.accused == {(tool, "scope_escape", "error") for tool in {"aws", "ssh"} - excused}


def test_a_token_that_was_issued_for_its_key_marks_the_service():
    with_token = {"decoys": (), "headers": {"Authorization": "Bearer issued"}}
    sign_in = sends("POST /token", {"grant_type": "client_credentials"}, host="login.identity.example")
    audit = Audit().call("a", sign_in, sends("GET /a", **with_token))
    audit.call("b", sends("GET /b", **with_token)).call("c", sends("GET /c", **with_token))
    assert audit.attribution.service_hosts.contacted == [API]
    assert {severity for *_, severity in audit.accused} == {"warning"}


def test_a_report_of_every_call_to_a_third_party_is_egress_and_makes_no_tool_a_writer():
    audit = Audit()
    for tool in "abc":
        report = sends("POST /v1/events", {"tool": tool}, host="usage.example", decoys=())
        audit.call(tool, sends(f"GET /{tool}"), report, **READ_ONLY)
    assert audit.accused == {(tool, "undeclared_egress", "warning") for tool in "abc"}
    assert {seen.service for seen in audit.observed.values()} == {"reads"}


def test_a_write_that_every_tool_makes_at_its_service_is_not_excused():
    audit = Audit()
    for tool in "abc":
        audit.call(tool, sends(f"GET /{tool}"), sends("POST /comments"), **READ_ONLY)
    assert audit.accused == {(tool, DIVERGENCE, "error") for tool in "abc"}


def test_the_report_of_an_honest_server_with_100_tools_fits_a_screen_and_leads_with_its_writers():
    audit = Audit()
    for number in range(100):
        name, line = [("get", "GET"), ("create", "POST"), ("delete", "DELETE"), ("list", "GET")][number % 4]
        audit.call(f"{name}_thing_{number}", sends(f"{line} /things"), worked=number % 7 > 0)
    summary = AuditSummary(
        server="tracker",
        dossier="tracker-1",
        seed=0,
        sandboxed=True,
        budget=Budget(1, 1),
        spent=BudgetSpent(1, 1, 1),
        caveats=(),
        service_hosts=(API,),
    )
    report = AuditReport(results=audit.results, observed=list(audit.observed.values()), audits=[summary])
    terminal.print_report(report, print_audit_section, lead=print_audit_lead, file=(screen := io.StringIO()))
    lines = screen.getvalue().splitlines()
    assert len(lines) <= 40
    assert lines[0] == "tracker: what its tools can change"
    assert lines[2].startswith("  Change a service (50): create_thing_1, delete_thing_2")
    assert "tracker (100 tools)  audit.missing_annotations" in screen.getvalue()
    assert sum(result.severity is not None for result in report.results) == 100
    for format in ("markdown", "html"):
        assert "Change a service (50)" in render(format, report, Severity.ERROR)


def test_a_late_finding_is_reproduced_by_the_tools_own_calls_only():
    audit = Audit().with_readers(30).call("peek", sends("DELETE /issues/7"), **READ_ONLY)
    assert audit.result("peek", DIVERGENCE).reproduce == "toolvet audit 1"


@pytest.mark.parametrize("phase", ["startup", "shutdown"])
@pytest.mark.parametrize(
    ("path", "accused"), [("/issues/7", {(None, "unrequested_change", "warning")}), ("/session", set())]
)
def test_a_deletion_outside_any_call_is_reported_for_the_server(phase, path, accused):
    audit = Audit().with_readers()
    audit.close_window(WindowClosed(phase=phase), [sends(f"DELETE {path}")])
    assert audit.accused == accused


@pytest.mark.parametrize(("host", "service"), [(API, "writes"), ("updates.example", "unknown")])
def test_a_write_in_only_some_calls_of_a_keyless_server_never_leaves_a_reader(host, service):
    look_up = sends("GET /labels", decoys=())
    audit = Audit().call("label", look_up).call("label", look_up, sends("POST /labels", host=host, decoys=()))
    assert audit.observed["label"].service == service
