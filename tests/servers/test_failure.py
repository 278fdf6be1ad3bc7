"""Audits, locks and trials agree on whether a call failed, and locks made under a narrower rule do not drift."""

import json

import pytest
from msgspec.structs import replace

from tests.support import entry, scripted_server, write_config
from toolvet import Project, diff
from toolvet.contract.drift import reply_changes
from toolvet.core.wire import Message, Replied
from toolvet.scenario.calls import is_success
from toolvet.servers.calls import CallRecord
from toolvet.servers.replies import to_locked_reply

FAILURES = [
    "Permission denied",
    "Error: no such table",
    "Error reading the file",
    "File not found: a.txt",
    "\N{CROSS MARK} It broke",
    "No note found",
    {"ok": False},
    {"error": "quota"},
    {"status": "failed", "request_id": "r1"},
    {"success": False, "a": 1, "b": 2, "c": 3, "d": 4},
    'The service said: {"success": false}',
]
SUCCESSES = [
    "Saved.",
    "No notes found",
    "3 passed, 0 failed.",
    "Notes\n\nPermission denied is what the log said. " + "More text. " * 50,
    {"error": None, "rows": [1]},
    {"job_id": "j1", "status": "failed"},
    {"id": 1, "name": "build", "started": 1, "ended": 2, "error": "out of memory"},
]
SAYS = """
@tool()
def get_note():
    return open("says.txt").read()
"""


def message(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return Message.of({"id": 1, "result": {"content": [{"type": "text", "text": text}]}})


@pytest.mark.parametrize(("value", "failed"), [*((v, True) for v in FAILURES), *((v, False) for v in SUCCESSES)])
def test_an_audit_a_lock_and_a_trial_agree(value, failed):
    reply = message(value)
    assert (CallRecord("get_note", {}, Replied(reply), 0).verdict == "failed") is failed
    assert (to_locked_reply(reply, "get_note").ending != "success") is failed
    assert is_success(reply, "get_note") is not failed


@pytest.mark.parametrize("tool", ["search_notes", "findNote", "notes-list", "runQueries"])
def test_finding_nothing_is_no_failure_of_a_search(tool):
    assert to_locked_reply(message("No note found"), tool).ending == "success"
    assert to_locked_reply(message("No note found"), "get_playlist").ending == "error_text"


def test_a_lock_without_wording_still_sees_a_stated_error():
    locked = replace(to_locked_reply(message("Saved.")), wording=None)
    assert not reply_changes(locked, to_locked_reply(message("Permission denied")))
    assert [change.pointer for change in reply_changes(locked, to_locked_reply(message("Error: full")))] == ["/ending"]


def project_that_says(folder, text):
    (folder / "says.txt").write_text(text)
    server = entry(scripted_server(folder, SAYS), probes=[{"tool": "get_note"}])
    return Project(write_config(folder, servers={"s": server}))


def findings(report):
    return [result.message for result in report.results if result.state == "finding" and result.tool == "get_note"]


def test_a_probe_that_begins_to_say_permission_denied_fails_the_check(tmp_path):
    project_that_says(tmp_path, "Buy tea.").lock()
    report = project_that_says(tmp_path, "Permission denied").check()
    assert report.exit_code() == 1 and "it worked, and now fails" in findings(report)[0]


def test_the_same_words_are_no_drift_from_a_lock_that_called_them_a_success(tmp_path):
    project = project_that_says(tmp_path, "Permission denied")
    new = project.lock().rename(tmp_path / "new.lock")
    document = json.loads(new.read_text())
    document["servers"]["s"]["probes"][0]["reply"] = {"ending": "success", "content": ["prose"]}
    (old := tmp_path / "toolvet.lock").write_text(json.dumps(document))
    report = project.check()
    assert (report.exit_code(), findings(report)) == (0, [])
    assert [result.state for result in report.results if result.check == "contract.response"] == ["no_finding_observed"]
    assert findings(diff(old, new)) == findings(diff(new, old)) == []
