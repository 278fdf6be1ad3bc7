"""`mcp-remote URL` is the remote server behind it."""

import json
import shlex

import pytest

from tests.support import toolvet, write_config
from tests.support.peers import listening
from toolvet.config import find, load, resolve

URL = "https://tea.example/mcp"


def load_server(folder, line, **keys):
    command, *args = shlex.split(line)
    return load(write_config(folder, servers={"s": {"command": command, "args": args, **keys}})).servers["s"]


@pytest.mark.parametrize(
    "start",
    [
        "npx -y mcp-remote@latest",
        "npx -p mcp-remote@0.1.3 mcp-remote",
        "npm exec mcp-remote --",
        "bunx mcp-remote",
        "pnpm dlx mcp-remote",
        "yarn dlx mcp-remote",
        "/opt/bin/mcp-remote",
    ],
)
def test_any_runner_leads_to_the_url(tmp_path, start):
    server = load_server(tmp_path, f"{start} --header 'X-A: b:c' {URL} --transport sse-only --allow-http")
    assert (server.command, server.url, server.headers, server.transport) == (None, URL, {"X-A": "b:c"}, "sse")


@pytest.mark.parametrize("file", [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json"])
def test_a_header_takes_its_value_from_the_entrys_own_variables(tmp_path, file):
    arguments = ["mcp-remote", URL, "--header", "Authorization:${AUTH}"]
    entries = {"s": {"command": "npx", "args": arguments, "env": {"AUTH": "Bearer fake-key-123"}}}
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(json.dumps({"servers" if "vscode" in file else "mcpServers": entries}))
    target = resolve(find(tmp_path), "s")
    assert target.headers == {"Authorization": "Bearer fake-key-123"} and "fake-key-123" in target.secrets


def test_a_registered_client_is_kept(tmp_path):
    client = """--static-oauth-client-info '{"client_id": "id", "client_secret": "fake"}'"""
    login = load_server(
        tmp_path, f"""npx mcp-remote {URL} 3334 {client} --static-oauth-client-metadata '{{"scope": "a b"}}'"""
    ).auth.login
    assert (login.client_id, login.scopes, login.redirect_uri) == (
        "id",
        ("a", "b"),
        "http://localhost:3334/oauth/callback",
    )
    assert (
        load_server(tmp_path, f"npx mcp-remote {URL} {client} --client-credentials").auth.method == "client_credentials"
    )


def test_what_toolvet_cannot_stand_in_for_stays_a_program(tmp_path):
    assert load_server(tmp_path, f"npx mcp-remote {URL}", sandbox={"hosts": ["tea.example"]}).command == "npx"
    assert load_server(tmp_path, f"npx mcp-remote-other {URL}").command == "npx"
    assert load_server(tmp_path, f"npx mcp-remote {URL} --ignore-tool 'delete*'").command == "npx"
    audited = toolvet("audit", cwd=tmp_path)
    assert audited.code == 2 and "which is given --ignore-tool" in audited.err


def test_it_is_audited_and_approved_as_a_remote_server(machine):
    with listening("typescript", "http") as url:
        machine.configure(f"pnpm dlx mcp-remote {url}")
        dossier = machine.audit()
        assert (dossier.sandboxed, machine.approve(dossier).package) == (False, url.removesuffix("/mcp"))
        assert (machine.sync().state, machine.call("echo", text="tea")) == ("ready", "tea")


@pytest.mark.parametrize(
    ("locked", "code"),
    [
        ({"launcher": "npx", "package": "mcp-remote", "version": "0.1.3"}, 0),
        ({"launcher": "mcp-remote"}, 0),
        ({"launcher": "npx", "package": "tea"}, 1),
    ],
)
def test_a_lock_that_names_the_program_as_the_server_does_not_drift(tmp_path, locked, code):
    with listening("typescript", "http") as url:
        load_server(tmp_path, f"npx mcp-remote@0.1.3 {url}")
        assert toolvet("lock", cwd=tmp_path).code == 0
        lock = json.loads((tmp_path / "toolvet.lock").read_text())
        lock["servers"]["s"]["provenance"] = locked
        (tmp_path / "toolvet.lock").write_text(json.dumps(lock))
        checked = toolvet("check", "--fail-on", "warning", cwd=tmp_path)
    assert (checked.code, "in place of" in checked.out) == (code, bool(code))
