"""A signed approval holds where its key is trusted, for what was signed, and until a newer decision is seen."""

import json
import os
import shutil
import subprocess
import sys
import time
from datetime import timedelta
from unittest import mock

import pytest
from msgspec import structs

from tests.proxy.harness import call
from tests.support import ROOT, toolvet, write_config
from tests.team.people import Person, git
from toolvet import Project
from toolvet.config import load
from toolvet.core.errors import ToolvetError
from toolvet.core.trace.sensor_events import KeyPosition
from toolvet.proxy.policy.connector_files import is_ignored_by_git
from toolvet.proxy.policy.simulation import simulate
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.sharing import signatures, trust
from toolvet.proxy.sharing.conditions import entry_digests
from toolvet.proxy.sharing.decision_file import read_signed_file, write_signed_file
from toolvet.proxy.sharing.status import approval_status
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.opening.confined import confined_data_folder
from toolvet.servers.request_grants import GrantedKey, GrantedOperation, RequestGrants

HOLDS = "approved and signed by security at"


@pytest.fixture
def key(make_key):
    return make_key("security")


@pytest.fixture
def signer(auditor, key):
    auditor.run("dossier", "approve", "s", "--yes", "--sign", key)
    return auditor


@pytest.fixture
def colleague(signer, key, tmp_path):
    person = Person(tmp_path / "colleague", tmp_path / "elsewhere/clone")
    (person.home / "handbook").mkdir()
    person.pull(signer)
    person.run("trust", "add", f"{key}.pub")
    return person


def connect(person):
    return Project(person.project / "toolvet.yaml").connect("s", policy=True, sandbox=False)


def test_status_fails_for_changed_code_even_where_the_server_cannot_start(signer, colleague, key):
    for person in (signer, colleague):
        assert ". " not in person.run("dossier", "status").out
        with (person.project / "server.py").open("a") as source:
            source.write("# edited")
        assert "server.py was changed" in person.run("dossier", "status", code=1).out
    assert "server.py was changed" in signer.run("dossier", "sign", "s", key).err
    colleague.run("dossier", "develop", "s")
    assert "You are developing it" in colleague.run("dossier", "status", code=1).out
    with mock.patch("toolvet.proxy.sharing.checkout_checks.LaunchPlan", side_effect=FileNotFoundError):
        assert "server.py was changed" in colleague.run("dossier", "status", code=1).out


def test_status_misses_no_file_but_those_that_git_ignores(colleague):
    git(colleague.project, "init")
    (colleague.project / "server.py").unlink()
    assert "server.py is missing" in colleague.run("dossier", "status", code=1).out
    (colleague.project / ".gitignore").write_text("server.py\ndist/")
    colleague.run("dossier", "status")
    assert is_ignored_by_git(colleague.project / "dist/index.js")


def test_status_fails_if_a_host_avoids_the_proxy(colleague):
    def status_with(code, **entry):
        (colleague.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
        return colleague.run("dossier", "status", code=code).out

    assert ".mcp.json does not use the proxy" in status_with(1, command="python", args=["server.py"])
    assert "--dry-run" in status_with(1, command="toolvet", args=["proxy", "s", "--dry-run", "--find-config"])
    status_with(0, command="uvx", args=["toolvet", "proxy", "s"])
    status_with(0, command="python", args=["server.py"], disabled=True)
    status_with(0, type="http", url="https://gateway.example/s/mcp")


def test_status_says_that_an_approval_was_left_unsigned(signer):
    signer.signed_file.rename(signer.signed_file.with_name("other.signed"))
    signer.run("dossier", "approve", "s", "--yes")
    assert "holds for you alone" in signer.run("dossier", "status").out


def test_the_proxy_does_not_advise_locking_a_refused_server(colleague):
    colleague.run("trust", "remove", "security")
    ran = subprocess.run(
        [sys.executable, "-m", "toolvet", "proxy", "s"],
        cwd=colleague.project,
        env=os.environ | colleague.env,
        input="",
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0 and "toolvet lock" not in ran.stderr


def test_undo_says_what_no_longer_applies_and_where_the_servers_data_is(colleague):
    colleague.run("connector", "--write")
    with colleague.state() as (config, _):
        (data := confined_data_folder(config, "s")).mkdir(parents=True)
    notes = colleague.run("connector", "--undo").err
    assert 'no longer apply to "s"' in notes and str(data) in notes
    assert not colleague.run("connector", "--undo").err


def test_the_file_is_small_names_no_path_of_the_signer_and_ssh_keygen_verifies_it(signer, key, tmp_path):
    text = signer.signed_file.read_text()
    assert len(text) < 4000 and signer.home.name + "/" not in text and str(key.parent) not in text
    assert "decision: approved" in text and f"by: {signer.home.name}" in text and "programs: [uname]" in text
    message, begin, rest = text.partition(signatures.BEGIN)
    (tmp_path / "signature").write_text(begin + rest)
    (tmp_path / "signers").write_text(f"security {key.with_suffix('.pub').read_text()}")
    command = [
        "ssh-keygen",
        "-Y",
        "verify",
        "-f",
        "signers",
        "-I",
        "security",
        "-n",
        "toolvet-approval",
        "-s",
        "signature",
    ]
    subprocess.run(command, input=message.encode(), cwd=tmp_path, check=True, capture_output=True)


def test_all_that_is_enforced_travels_with_the_colleagues_own_paths(signer, colleague, key):
    position = KeyPosition("header", "authorization", "Bearer {TOKEN}", ("TOKEN",))
    requests = RequestGrants(
        tools={"read": (GrantedOperation(host="api.example", operation="GET /a/{id}", effect="reads"),)},
        background=(GrantedOperation(host="api.example", operation="DELETE /b", effect="writes", deletes=True),),
        service_only_tools=("read",),
        keys=(GrantedKey(host="api.example", port=443, secure=True, position=position),),
        exposed_secrets={"OTHER": "it signs requests"},
        http_hosts=("api.example:443",),
        unread_hosts={"db.example:5432": "it is not HTTP"},
    )
    service = {"hosts": ("api.example",), "hosts_from_arguments": True, "secrets": ("TOKEN",), "requests": requests}
    with signer.state() as (_, state):
        state.dossier_approvals.put(
            structs.replace(own := signer.approval, needs=structs.replace(own.needs, **service))
        )
    signer.run("dossier", "allow", "s", "POST /c", "--tool", "stamp")
    signer.run("dossier", "sign", "s", key)
    colleague.pull(signer)
    own, shared = signer.approval, colleague.approval
    assert own.needs.own_data and own.needs.programs and own.needs.requests.tools["stamp"]
    local = {"workspace": str(colleague.project), "read": (str(colleague.home / "handbook"),), "write": ()}
    assert set(own.needs.programs) <= set(shared.needs.programs)
    assert shared.needs == structs.replace(own.needs, **local, programs=shared.needs.programs)
    assert shared.observed == {
        tool: structs.replace(seen, calls=0, declared={}, activity=()) for tool, seen in own.observed.items()
    }
    same = {"server", "dossier", "digest", "package", "server_info", "code", "revoked", "revoked_at", "revoked_by"}
    assert [getattr(shared, name) for name in same] == [getattr(own, name) for name in same]
    # A field that is added to an approval or to its access must travel too, or be listed here.
    converted = {"needs", "observed", "tools", "instructions", "pins", "approved", "by", "is_signed"}
    assert set(DossierApproval.__struct_fields__) == same | converted | {"follows", "signed_with", "series", "checkout"}
    assert len(ResourceNeeds.__struct_fields__) == 11
    assert "Ask them to add" in colleague.run("dossier", "allow", "s", "GET /d", "--background", code=2).err


def test_a_running_proxy_is_confined_and_follows_trust_and_revocation(signer, colleague, key):
    (colleague.home / "diary").write_text("private")
    with colleague.logged_in(), connect(colleague) as server:
        assert server.call("read").text == "tea"
        assert "toolvet refused to read" in server.call("read", path=str(colleague.home / "diary")).text
        colleague.run("trust", "remove", "security")
        assert "toolvet trust add" in server.call("read").text
        colleague.run("trust", "add", f"{key}.pub")
        assert server.call("read").text == "tea"
        signer.run("dossier", "revoke", "s")
        colleague.signed_file.write_bytes(signer.signed_file.read_bytes())
        assert "was revoked by security at" in server.call("read").text


def test_a_signed_edit_that_is_pulled_while_the_server_runs_needs_no_confirmation(signer, colleague, key):
    def pull_by_rename():
        (colleague.project / "toolvet.yaml").unlink()
        colleague.pull(signer)

    with signer.editing() as document:
        document["servers"]["s"]["env"] = {"LEVEL": "debug"}
        document["policy"]["rules"].append({"effect": "allow", "tools": ["s/new"]})
    signer.run("dossier", "sign", "s", key, "--yes")
    with colleague.logged_in():
        with connect(colleague) as server:
            assert server.call("read").text == "tea"
            pull_by_rename()
        with connect(colleague) as server:
            assert server.call("read").text == "tea"
            assert "No edit waits" in colleague.run("policy", "confirm").out
            with signer.editing() as document:
                document["policy"]["rules"].append({"effect": "allow", "tools": ["unsigned/*"]})
            pull_by_rename()
            assert server.call("read").text == "tea"
    assert "a rule allows tools unsigned/*" in colleague.run("policy", "confirm", code=2).out


def test_a_signed_file_and_a_record_of_trust_of_format_1_still_hold(tmp_path):
    shutil.copytree(ROOT / "tests/formats/signed-1", tmp_path, dirs_exist_ok=True)
    person = Person(tmp_path / "home", tmp_path / "project")
    assert person.run("dossier", "status").out.startswith(f"tracker: {HOLDS} 2025-06-01 00:00 UTC")
    with person.state() as (_, state):
        requests = state.dossier_approvals.get("tracker").needs.requests
    assert (requests.tools["create_ticket"][0].operation, requests.held_secrets) == ("POST /tickets", ["TRACKER_TOKEN"])


def test_a_clone_alone_brings_no_authority(signer, colleague, key, make_key):
    listed = colleague.run("trust", "list", "--json").json["keys"]
    colleague.run("trust", "remove", listed[0]["fingerprint"])
    colleague.run("trust", "add", f"{make_key('other')}.pub")
    (colleague.project / "trust.json").write_text(json.dumps({"keys": {listed[0]["fingerprint"]: listed[0]}}))
    with colleague.editing() as document:
        del document["policy"]["require_dossier"]
    assert f"{listed[0]['fingerprint']}, which you do not trust" in colleague.run("dossier", "status", code=1).out
    assert colleague.approval is None
    assert "names no key" in colleague.run("trust", "remove", f"{key}.pub", code=2).err


def test_line_endings_do_not_matter_and_any_other_change_does(colleague):
    original = colleague.signed_file.read_bytes()
    colleague.signed_file.write_bytes(b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n").rstrip())
    assert colleague.status.startswith(HOLDS)
    for content in (
        original.replace(b"[uname]", b"[uname, sh]"),
        original + b"hosts: [a]\n",
        original[:-99],
        b"",
        b"\xff",
    ):
        colleague.signed_file.write_bytes(content)
        assert colleague.status.startswith("refused")
    colleague.signed_file.unlink()
    assert "is gone" in colleague.status
    os.mkfifo(colleague.signed_file)
    assert "not a file" in colleague.status


@pytest.mark.parametrize(
    "change",
    [
        {"args": ["-S", "other.py"]},
        {"env": {"PYTHONPATH": "."}},
        {"env_file": ".env"},
        {"cwd": "data"},
        {"sandbox": {"workspace": ".", "read": ["~/.ssh"]}},
        {"services": {"api.example": {"reads": ["POST /delete"]}}},
        {"variants": {"other": {"args": ["other.py"]}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_it_does_not_hold_for_another_definition(colleague, change):
    with colleague.editing() as document:
        document["servers"]["s"] |= change
    assert "entry has changed since it was signed" in colleague.status


def test_the_status_follows_an_edit_while_the_state_stays_open(colleague):
    with colleague.state() as (config, state):
        assert approval_status(config, state, "s").signed
        with colleague.editing() as document:
            document["servers"]["s"]["cwd"] = "data"
        assert approval_status(load(config.path), state, "s").state == "refused"


def test_it_does_not_hold_for_another_server(colleague):
    with colleague.editing() as document:
        document["servers"]["t"] = document["servers"]["s"]
    colleague.signed_file.with_stem("t").write_bytes(colleague.signed_file.read_bytes())
    assert 'it is about the server "s"' in colleague.run("dossier", "status", code=1).out


def test_the_policy_may_become_stricter_but_not_looser(signer, colleague, key):
    def status_with(rules=(), **keys):
        colleague.pull(signer)
        with colleague.editing() as document:
            document["policy"] |= {"rules": [*document["policy"]["rules"], *rules], **keys}
            document["servers"]["s"] |= {"timeout_s": 99, "probes": []}
        return colleague.status

    for_others = {"effect": "allow", "tools": ["other/*"], "resources": ["other/*"]}
    stricter = {"budgets": {"calls": 5}, "unconfined": ["other"], "tools": {"other/*": {"read_only": True}}}
    assert status_with([for_others, {"effect": "deny", "tools": ["*/stamp"]}], **stricter).startswith(HOLDS)
    for loosened in [
        {"rules": [{"effect": "allow", "tools": ["other/*", "*/stamp"]}]},
        {"rules": [{"effect": "allow", "servers": ["?"]}]},
        {"rules": [{"effect": "allow", "resources": ["file:///*"]}]},
        {"rules": [{"effect": "allow", "tools": ["other/*"], "server_requests": ["sampling"]}]},
        {"unconfined": ["s"]},
        {"tools": {"*": {"secret_arguments": True}}},
        {"approvals": {"command": ["./grant-everything"]}},
    ]:
        assert "the policy allows more than when it was signed" in status_with(**loosened), loosened
    signer.pull(colleague)
    assert "Its signed approval does not hold" in signer.run("dossier", "status", code=1).out
    assert "pass --yes" in signer.run("dossier", "sign", "s", key, code=2).err
    signer.run("dossier", "sign", "s", key, "--yes")
    assert status_with().startswith(HOLDS) and "grant-everything" not in signer.signed_file.read_text()


@pytest.mark.parametrize("with_file", [True, False])
def test_deleting_the_policy_does_not_free_the_server(colleague, with_file):
    assert colleague.status.startswith(HOLDS)
    with colleague.editing() as document:
        del document["policy"]
    if not with_file:
        colleague.signed_file.unlink()
    done = toolvet("proxy", "s", cwd=colleague.project, env=colleague.env, input=json.dumps(call("stamp")) + "\n")
    assert "blocked by toolvet policy" in done.out and not (colleague.project / "data/stamp").exists()


def test_the_lock_can_neither_add_a_tool_nor_forget_that_one_writes(signer, colleague, key):
    signer.run("lock")
    lock = json.loads((path := signer.project / "toolvet.lock").read_text())
    (probe,) = lock["servers"]["s"]["probes"]
    probe["effects"] = ["write"]
    path.write_text(json.dumps(lock))
    signer.run("dossier", "sign", "s", key)
    colleague.pull(signer)
    lock["servers"]["s"]["capable_tools"] = {"extra": {"name": "extra"}}
    (colleague.project / "toolvet.lock").write_text(json.dumps(lock))
    with colleague.state() as (config, _), simulate(config) as simulation:
        assert "not in the approved dossier" in simulation.pins("s").check([{"name": "extra"}])["extra"]
    (colleague.project / "toolvet.lock").unlink()
    assert "the lock no longer says what it did when it was signed: read writes" in colleague.status


@pytest.mark.parametrize("newer", [("approve", "s", "--yes"), ("revoke", "s")])
def test_an_older_approval_cannot_be_put_back_even_in_a_fresh_clone(signer, colleague, key, tmp_path, newer):
    older = colleague.signed_file.read_bytes()
    signer.run("dossier", *newer, "--sign", key)
    assert colleague.status.startswith(HOLDS)
    colleague.pull(signer)
    assert ("revoked by security" if "revoke" in newer else HOLDS) in colleague.status
    (fresh := colleague.at(tmp_path / "fresh")).pull(signer)
    for checkout in colleague, fresh:
        checkout.signed_file.write_bytes(older)
        assert "is older than a decision" in checkout.status
    colleague.run("trust", "forget", "s")
    assert colleague.status.startswith(HOLDS)


def test_a_project_that_began_as_a_copy_does_not_outdate_the_original(signer, colleague, key, tmp_path):
    for message in "the original", "the copy":
        colleague.pull(signer)
        assert colleague.status.startswith(HOLDS)
        git(signer.project, "init", "-q")
        git(signer.project, "checkout", "--orphan", message.replace(" ", "-"))
        git(signer.project, "commit", "--allow-empty", "-m", message)
        signer.run("dossier", "sign", "s", key)
    (copy := colleague.at(tmp_path / "copy")).pull(signer)
    assert copy.status.startswith(HOLDS) and colleague.status.startswith(HOLDS)
    colleague.pull(signer)
    assert colleague.status.startswith(HOLDS)


def test_another_projects_approval_cannot_undo_a_revocation(signer, colleague, key):
    decision = read_signed_file(signer.signed_file).parse()
    assert colleague.status.startswith(HOLDS)
    signer.run("dossier", "revoke", "s")
    assert signer.status.startswith(f"revoked by {signer.home.name} at")
    colleague.pull(signer)
    assert "revoked by security" in colleague.status
    others = structs.replace(decision, series="another", at=decision.at + timedelta(hours=1))
    write_signed_file(colleague.signed_file, others, key)
    assert "may be another project's" in colleague.status


def test_clocks_cannot_reorder_decisions(signer, colleague, key):
    decision = read_signed_file(signer.signed_file).parse()
    write_signed_file(colleague.signed_file, structs.replace(decision, at=decision.at + timedelta(days=9)), key)
    assert "Check this clock" in colleague.status
    write_signed_file(signer.signed_file, structs.replace(decision, at=decision.at + timedelta(hours=3)), key)
    colleague.pull(signer)
    assert colleague.status.startswith(HOLDS) and colleague.approval.approved > time.time()
    signer.run("dossier", "revoke", "s")
    colleague.pull(signer)
    assert "revoked by security" in colleague.status


def test_a_trusted_revocation_ends_an_approval_of_ones_own_until_one_approves_again(signer, colleague, make_key):
    other_key, approval = make_key("other"), signer.signed_file.read_bytes()
    assert "for you alone" in colleague.run("dossier", "revoke", "s").out
    assert colleague.status.startswith("revoked by colleague at") and colleague.signed_file.read_bytes() == approval
    colleague.run("dossier", "revoke", "s", "--sign", other_key)
    signer.pull(colleague)
    assert signer.status.startswith(f"approved by {signer.home.name} at")
    signer.run("trust", "add", f"{other_key}.pub", "--name", "on-call")
    assert "revoked by on-call at" in signer.status
    signer.signed_file.write_bytes(approval)
    assert "revoked by on-call at" in signer.status
    signer.pull(colleague)
    assert "for you alone" in signer.run("dossier", "approve", "s", "--yes").out
    assert signer.status.startswith("approved by")
    signer.run("dossier", "sign", "s", make_key("security"))
    colleague.pull(signer)
    assert colleague.status.startswith(HOLDS)


def test_without_a_sandbox_all_but_confinement_is_enforced_once_the_user_agrees(colleague, monkeypatch):
    (diary := colleague.home / "diary").write_text("private")
    assert "always run confined" in colleague.run("trust", "no-sandbox", "--yes", code=2).err
    with monkeypatch.context() as elsewhere, colleague.logged_in():
        elsewhere.setattr(trust, "SANDBOX_PLATFORM", "another system")
        with pytest.raises(ToolvetError, match="toolvet trust no-sandbox"), connect(colleague):
            pass
        assert "no terminal" in colleague.run("trust", "no-sandbox", code=2).err
        colleague.run("trust", "no-sandbox", "--yes")
        with colleague.editing() as document:
            document["policy"]["approvals"] = {"wait_s": 0}
        with connect(colleague) as server:
            assert server.call("read", path=str(diary)).text == "private"
            assert "needs a person's approval" in server.call("stamp").text
    with colleague.logged_in(), connect(colleague) as server:
        assert "toolvet refused to read" in server.call("read", path=str(diary)).text


def test_a_failed_signature_says_what_holds(auditor, tmp_path):
    (tmp_path / "junk").write_text("not a key")
    failed = auditor.run("dossier", "approve", "s", "--yes", "--sign", tmp_path / "junk", code=2)
    assert "approved for you, but not signed" in failed.err and not auditor.signed_file.exists()


def test_a_secret_that_only_the_signer_has_in_a_hosts_file_does_not_change_the_entry(tmp_path):
    (project := tmp_path / "project").mkdir()
    author, other = Person(tmp_path / "author", project), Person(tmp_path / "other", tmp_path / "clone")
    secret = "fake0123456789abcdefFAKE"
    server = {"command": "node", "args": [f"{project}/a.js", f"{author.home}/notes", "--token", secret]}
    servers = {"s": server | {"env": {"API_KEY": secret}}, "t": server}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    write_config(project, **{"import": [".mcp.json"]})
    author.run("connector", "--write")
    other.pull(author)
    with author.state() as (mine, _):
        digests = [entry_digests(mine, name)[0] for name in servers]
    with other.state() as (theirs, _):
        assert secret not in str(theirs.servers)
        assert [entry_digests(theirs, name)[0] for name in servers] == digests


def test_the_approval_of_a_remote_server_travels_and_binds_its_address_and_headers(tmp_path, key):
    (project := tmp_path / "project").mkdir()
    author, other = Person(tmp_path / "author", project), Person(tmp_path / "other", tmp_path / "clone")
    server = {"url": "https://mcp.example/notes", "headers": {"Authorization": "Bearer ${NOTES_TOKEN}"}}
    write_config(project, servers={"s": server}, policy={})
    with author.state() as (_, state):
        own = DossierApproval(server="s", dossier="d", digest="", approved=1, package="https://mcp.example")
        state.dossier_approvals.put(structs.replace(own, tools=[{"name": "on"}, {"name": "a\nb: \u202e"}]))
    author.run("dossier", "sign", "s", key)
    other.pull(author)
    other.run("trust", "add", f"{key}.pub")
    assert list(other.approval.pins.tools) == ["on", "a\nb: \u202e"] and author.signed_file.read_text().isascii()
    for change in {"url": "https://mcp.example/admin"}, {"headers": {"Authorization": "Bearer ${AWS_SECRET}"}}:
        write_config(other.project, servers={"s": server | change}, policy={})
        assert "entry has changed" in other.status
