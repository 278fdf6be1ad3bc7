"""The page in a real headless Chromium."""

import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.policy import bank
from tests.support import CASES_SERVER, TOOLVET, entry, scripted_server, toolvet, write_config
from tests.support.browser import click
from toolvet import Project
from toolvet.config import load

HOSTILE = "<img src=x onerror=document.title=1><script>document.title=1</script>\u202e"


@contextmanager
def ui(folder, *options):
    with subprocess.Popen([*TOOLVET, "ui", *options], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


def status_of(url, method="GET", **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, method=method, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_held_call_appears_without_a_reload_is_escaped_and_runs_exactly_once(tmp_path, open_page):
    project = Project(bank.write(tmp_path, bank.ASK, approvals={"wait_s": 100}))
    page = open_page(tmp_path)
    with project.connect(policy=True, timeout_s=120) as server, ThreadPoolExecutor() as pool:
        click(page, "Approvals", "link")
        reply = pool.submit(server.call, "pay", to=HOSTILE)
        expect(page.locator("#live pre")).to_contain_text("</script>\\u202e")
        assert not bank.ledger(tmp_path) and page.locator("img").count() == 0
        action = page.get_by_role("button", name="Grant once").evaluate("button => button.form.action")
        click(page, "Grant once")
        assert not reply.result().is_error
        assert status_of(action, "POST") == 400
        click(page, "Suspend")
        expect(page.get_by_text("Everything is suspended")).to_be_visible()
        assert "suspended" in server.call("pay", to="ann").text
    assert bank.ledger(tmp_path) == [["pay", {"to": HOSTILE, "amount": 1}]]


def test_hostile_text_of_a_server_stays_text_and_its_dossier_can_be_approved(tmp_path, open_page):
    source = f"tool(name={HOSTILE!r}, description={HOSTILE!r})(lambda: {HOSTILE!r})"
    write_config(tmp_path, servers={"odd": entry(scripted_server(tmp_path, source))})
    toolvet("audit", cwd=tmp_path)
    page = open_page(tmp_path)
    steps = [
        ("odd", "link"),
        ("Connect", "button"),
        ("Call", "button"),
        ("Dossiers", "link"),
        ("odd", "link"),
        ("trace", "link"),
    ]
    for step in steps:
        click(page, *step)
        page.wait_for_load_state()
        assert page.locator("img, main script").count() == 0 and page.title().endswith("toolvet")
        assert step[0] == "Dossiers" or "<img src=x" in page.locator("main").inner_text()
    page.go_back()
    for button, done in (("Approve", "You have approved"), ("Revoke", "You have revoked")):
        click(page, button)
        expect(page.get_by_role("status")).to_contain_text(done)
        assert page.locator("img, main script").count() == 0
    assert load(tmp_path / "toolvet.yaml").policy.require_dossier == ("odd",)


def test_read_only_is_enforced_on_the_servers_side(tmp_path, open_page):
    with Project(bank.write(tmp_path, bank.ASK)).connect(policy=True) as server:
        server.call("pay", to="ann")
    page = open_page(tmp_path, read_only=True)
    base = page.url
    click(page, "Approvals", "link")
    page.get_by_role("button", name="Grant once").evaluate("button => button.disabled = false")
    click(page, "Grant once")
    expect(page.get_by_role("alert")).to_contain_text("read-only")
    for action in ("connect?name=bank", "call?name=bank&tool=wipe", "approve", "probe", "suspend", "review"):
        assert (status_of(base + action, "POST"), status_of(base + action)) == (403, 405)
    assert toolvet("approvals", "list", "--json", cwd=tmp_path).json["approvals"][0]["state"] == "pending"


@pytest.mark.parametrize("headers", [{"Host": "rebound.invalid"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}])
def test_a_request_with_a_foreign_host_origin_or_token_is_refused(tmp_path, headers):
    write_config(tmp_path, servers={"cases": entry(CASES_SERVER)})
    with ui(tmp_path) as address:
        assert "default-src 'none'" in urllib.request.urlopen(address).headers["Content-Security-Policy"]
        assert (
            status_of(address, **headers)
            == status_of(address[:-2] + "/")
            == status_of(address.rsplit("/", 2)[0])
            == 403
        )
        assert (
            status_of(address + "connect?name=touch+planted", "POST")
            == status_of(address + "trace?file=../toolvet.yaml")
            == 400
        )
