import json
import tomllib

import pytest

from tests.support import toolvet
from toolvet.config import load
from toolvet.config.hosts.supported import HOSTS
from toolvet.proxy.policy.connectors import build_connector

CODEX = """
[mcp_servers.s]
command = "node"
env = {TOKEN = "fake-key-123"}
tool_timeout_sec = 300
disabled_tools = ["wipe"]
[mcp_servers.s.tools.pay]
approval_mode = "prompt"
"""


@pytest.mark.parametrize("text", ["import: [.codex/config.toml]", "servers: {s: {command: node}}"])
@pytest.mark.parametrize("url", [None, "http://127.0.0.1:8000"])
def test_the_entry_keeps_the_users_timeouts_and_filters_and_no_secret(write, text, url):
    write(CODEX, ".codex/config.toml")
    connector = build_connector(load(write(text)), "codex", ["s"], url=url)
    kept = {"tool_timeout_sec": 300, "disabled_tools": ["wipe"], "tools": {"pay": {"approval_mode": "prompt"}}}
    assert tomllib.loads(connector.text)["mcp_servers"]["s"].items() >= kept.items()
    assert "fake-key-123" not in connector.text


def test_another_host_gets_them_in_its_own_words_or_the_user_is_told(write):
    write(CODEX, ".codex/config.toml")
    config = load(write("import: [.codex/config.toml]"))
    entry = build_connector(config, "gemini", ["s"]).entries["s"]
    assert (entry["timeout"], entry["excludeTools"]) == (300_000, ["wipe"])
    assert any('"disabled_tools"' in note for note in build_connector(config, "cursor", ["s"]).notes)


@pytest.mark.parametrize("host", ["opencode", "devin"])
def test_the_entry_is_in_the_form_that_is_read_for_that_host(write, host):
    config = load(write('servers: {s: {command: node, env: {A: "${TOKEN}"}}}'))
    connector = build_connector(config, host, ["s"])
    server = load(write(connector.text, HOSTS[host].project_files[0])).servers["s"]
    assert (server.args[-4:-2], server.env["TOKEN"]) == (("proxy", "s"), "${env:TOKEN}")


def test_init_and_connector_name_the_variables_that_a_server_loses(write, project):
    write(json.dumps({"mcpServers": {"s": {"command": "node"}}}), ".mcp.json")
    for command in ("init", "connector"):
        ran = toolvet(command, cwd=project, env={"AWS_PROFILE": "fake-profile", "NODE_EXTRA_CA_CERTS": "/ca.pem"})
        assert "AWS_PROFILE" in ran.err
        assert "NODE_EXTRA_CA_CERTS" in ran.err
        assert "fake-profile" not in ran.out + ran.err
    assert (project / ".gitignore").read_text() == ".toolvet/\n"


def test_the_entry_leads_the_proxy_to_the_packages_that_were_fetched(write, monkeypatch, tmp_path):
    monkeypatch.setenv("TOOLVET_CACHE_DIR", str(tmp_path / "packages"))
    connector = build_connector(load(write("servers: {s: {command: node}}")), "claude-code", ["s"])
    assert connector.entries["s"]["env"]["TOOLVET_CACHE_DIR"] == str(tmp_path / "packages")


def test_a_repository_with_worktrees_is_warned_that_an_entry_names_one_checkout(write):
    config = load(write("servers: {s: {command: node}}"))
    assert "several worktrees" not in " ".join(build_connector(config, "claude-code", ["s"]).notes)
    (config.folder / ".git/worktrees").mkdir(parents=True)
    assert "several worktrees" in " ".join(build_connector(config, "claude-code", ["s"]).notes)
