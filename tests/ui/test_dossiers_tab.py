"""The Dossiers tab, on a real audit of a server that wraps a service."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import toolvet
from tests.support.browser import check_screen, click, press
from toolvet.config import load
from toolvet.proxy.policy import PolicyState

OWN_RULE = """policy:
  rules:
    - {id: mine, effect: deny, tools: [tracker/search], when: "args.words == 'secret'"}
"""
WHO_AND_WHEN = r"by \S+ \(on the page\) at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+"


@pytest.fixture
def project(audited_project, tmp_path):
    return shutil.copytree(audited_project, tmp_path / "project")


@pytest.fixture
def page(project, open_page):
    return open_page(project, f"dossier?id={dossier_folder(project).name}")


def dossier_folder(project):
    return min((project / ".toolvet/dossiers").iterdir())


def add_newer_dossier(project):
    folder = shutil.copytree(dossier_folder(project), project / ".toolvet/dossiers/tracker-29990101-000000-beef")
    dossier = json.loads((folder / "dossier.json").read_text()) | {"id": folder.name, "created": "2999-01-01T00:00:00Z"}
    (folder / "dossier.json").write_text(json.dumps(dossier))
    return folder.name


def append_to_config(project, text):
    with (project / "toolvet.yaml").open("a") as file:
        file.write(text)


def approval(project):
    with PolicyState.of(load(project / "toolvet.yaml")) as state:
        return state.dossier_approvals.get("tracker")


def cells(page, table, tool):
    return page.locator(f"#{table} tr", has=page.get_by_role("rowheader", name=tool)).locator("td")


def test_the_rules_are_shown_before_and_after_with_who_decided_and_when(project, page):
    check_screen(page, "dossier-undecided")
    expect(cells(page, "proposed", "tidy")).to_contain_text(["allow there is no policy", "deny tracker-lied"])
    expect(cells(page, "proposed", "close_issue").nth(1)).to_have_text("ask tracker-acts")
    press(page.get_by_role("button", name="Approve"))
    expect(page.locator(".decision")).to_contain_text(re.compile(f"This dossier\\s+was approved {WHO_AND_WHEN}"))
    expect(cells(page, "in-force", "close_issue")).to_contain_text(["ask tracker-acts", "PATCH /v1/issues/{id}"])
    expect(page.get_by_text("Approving it again")).to_have_count(0)
    check_screen(page, "dossier-approved")
    press(page.get_by_role("button", name="Revoke"))
    expect(page.locator(".decision")).to_contain_text(re.compile(f"It was revoked {WHO_AND_WHEN}"))
    expect(cells(page, "proposed", "search")).to_contain_text(["deny the server is refused", "allow tracker-reads"])
    assert approval(project).revoked


def test_it_says_what_each_tool_reads_and_changes_of_the_service(page):
    read, patch = (f"{method} /v1/issues/{{id}} at api.tracker.example" for method in ("GET", "PATCH"))
    expect(cells(page, "services", "close_issue")).to_have_text([read, patch, "", "changes a service"])
    expect(cells(page, "services", "search").nth(1)).to_be_empty()


def test_approve_writes_exactly_the_preview_and_refuses_if_the_file_changed_since(project, page):
    append_to_config(project, OWN_RULE)
    before = (project / "toolvet.yaml").read_text()
    click(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was approved")
    assert (project / "toolvet.yaml").read_text() == before and approval(project) is None
    expect(cells(page, "proposed", "search").nth(1)).to_have_text(
        "deny mine, if args.words == 'secret' deny otherwise", use_inner_text=True
    )
    preview = page.locator("#diff").inner_text().splitlines()
    click(page, "Approve")
    expect(page.get_by_role("status")).to_contain_text("You have approved")
    written = (project / "toolvet.yaml").read_text().splitlines()
    for line in before.splitlines():
        written.remove(line)
    assert [f"+{line}" for line in written] == preview and "require_dossier" in "".join(preview)


def test_an_old_tab_cannot_revoke_a_newer_approval(project, page):
    click(page, "Approve")
    expect(page.get_by_role("status")).to_be_visible()
    newer = add_newer_dossier(project)
    assert toolvet("dossier", "approve", newer, "--yes", cwd=project).code == 0
    click(page, "Revoke")
    expect(page.get_by_role("alert")).to_contain_text(f"out of date: dossier {newer} has since been approved by")
    assert (approval(project).dossier, approval(project).revoked) == (newer, False)
    expect(page.locator(".decision")).to_contain_text(f"Another dossier, {newer},")


def test_a_newer_audit_is_pointed_out_and_a_damaged_dossier_hides_no_other(project, page):
    click(page, "Approve")
    expect(page.get_by_role("status")).to_be_visible()
    newer = add_newer_dossier(project)
    (damaged := project / ".toolvet/dossiers/zebra-29990101-000000-dead").mkdir()
    (damaged / "dossier.json").write_text("{")
    page.reload()
    press(page.get_by_role("link", name="newer audit of this server"))
    expect(page).to_have_title(f"{newer} · toolvet")
    click(page, "Dossiers", "link")
    expect(page.get_by_text("The newest audit is not the approved one.")).to_be_visible()
    expect(page.locator(".dossier strong")).to_have_text(["newest", "approved"])
    expect(page.locator("main > .warning")).to_contain_text("dead/dossier.json is damaged")
    check_screen(page, "dossiers")


def test_an_unconfined_server_is_not_promised_confinement(project, page):
    expect(page.locator("#decision")).to_contain_text("will run confined")
    append_to_config(project, "policy: {unconfined: [tracker]}\n")
    page.reload()
    for button in ("Approve", "Revoke"):
        expect(page.get_by_role("button", name=button)).to_be_visible()
        text = page.locator("#decision").inner_text()
        assert "runs with your own rights" in text and not re.search(r"\bconfined|May send", text)
        click(page, button)
    expect(page.get_by_role("status")).to_contain_text("You have revoked")


def test_a_damaged_lock_is_named_before_and_after_approving(project, page):
    (project / "toolvet.lock").write_text("<<<<<<< HEAD\n")
    page.reload()
    expect(page.locator("main > .warning")).to_contain_text("The lock cannot be read")
    click(page, "Approve")
    expect(page.get_by_text("The proxy cannot use the lock")).to_be_visible()
    expect(page.locator("#in-force")).to_be_visible()


def test_an_approval_whose_dossier_is_gone_can_still_be_seen_and_revoked(project, page):
    click(page, "Approve")
    expect(page.get_by_role("status")).to_be_visible()
    shutil.rmtree(dossier_folder(project))
    click(page, "Dossiers", "link")
    expect(page.locator(".decision")).to_contain_text("which is not in this folder")
    click(page, "Revoke")
    expect(page.locator(".decision")).to_contain_text("It was revoked")


def test_a_colleagues_signed_approval_is_shown_and_a_revocation_holds_for_one_user(project, page, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lead", "-f", tmp_path / "key"], check=True)
    colleague = {"TOOLVET_STATE_DIR": str(tmp_path / "colleague")}
    assert toolvet("dossier", "approve", "--yes", "--sign", tmp_path / "key", cwd=project, env=colleague).code == 0
    page.reload()
    expect(page.locator(".decision")).to_contain_text(re.compile("not approved.*Proxies refuse.*trust", re.DOTALL))
    assert toolvet("trust", "add", tmp_path / "key.pub", cwd=project).code == 0
    page.reload()
    expect(page.locator(".decision")).to_contain_text(re.compile(r"This dossier\s+was approved and signed by"))
    click(page, "Revoke")
    expect(page.get_by_role("status")).to_contain_text("That holds for you alone")
