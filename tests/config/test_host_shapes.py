import json
import os

import pytest

from toolvet.config import find, load, resolve
from toolvet.core.errors import UsageError

ENTRY = {"command": "node", "args": ["main.js"]}
URL = "https://mcp.example.com/mcp"


def words_of(config, name="s"):
    return [os.path.normpath(word) for word in resolve(config, name).command.argv]


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (".mcp.json", {"$schema": "x", "s": ENTRY}),
        ("servers.json", {"s": ENTRY}),
        (".mcp.json", {"mcpServers": {"//": "a note", "_comment": ["two", "lines"], "gone": None, "s": ENTRY}}),
        (".mcp.json", {"mcpServers": {"s": ENTRY | {"env": [], "cwd": None, "timeout": "30s", "auth": "oauth"}}}),
        (".mcp.json", {"mcpServers": {"s": ENTRY, "off": {"disabled": True, "args": 3}, "own": {"type": "sdk"}}}),
        ("mcp.json", {"mcpServers": [{"name": "s", "transport": {"type": "stdio"} | ENTRY}]}),
        ("opencode.json", {"mcp": {"timeout": {"startup": 1}, "servers": {"s": {"command": ["node", "main.js"]}}}}),
        (".vscode/settings.json", {"mcp.servers": {"s": ENTRY}}),
        (".devcontainer/devcontainer.json", {"customizations": {"vscode": {"mcp": {"servers": {"s": ENTRY}}}}}),
        ("team.code-workspace", {"settings": {"mcp": {"servers": {"s": ENTRY}}}}),
        ("settings.json", {"amp.mcpServers": {"s": ENTRY}}),
    ],
)
def test_a_server_is_found_wherever_a_format_keeps_it(name, document, write, project):
    config = load(write(json.dumps(document), name))
    assert (list(config.servers), words_of(config), config.folder) == (["s"], ["node", "main.js"], project)


@pytest.mark.parametrize("others", [{}, {"theme": "dark"}])
def test_a_setting_that_names_a_command_is_no_server(write, others):
    with pytest.raises(UsageError, match="lists no servers"):
        load(write(json.dumps({"statusLine": {"command": "date"}} | others), "settings.json"))


@pytest.mark.parametrize("listed", [None, "./.mcp.json", ["${CLAUDE_PLUGIN_ROOT}/.mcp.json"], "inline"])
def test_a_plugin_gives_its_folder_and_the_defaults_of_its_settings(listed, write, project, monkeypatch):
    monkeypatch.setenv("CLAUDE_PLUGIN_ROOT", "/another/plugin")
    monkeypatch.setenv("API_KEY", "fake-key-123")
    arguments = ["${CLAUDE_PLUGIN_ROOT}/main.js", "${user_config.limit}", "${user_config.api_key}"]
    servers = {"s": {"command": "node", "args": arguments}}
    manifest = {"name": "p", "userConfig": {"limit": {"default": 5}, "api_key": {"required": True}}}
    if listed != "inline":
        write(json.dumps(servers), "plugin/.mcp.json")
    manifest |= {"mcpServers": servers if listed == "inline" else listed} if listed else {}
    path = write(json.dumps(manifest), "plugin/.claude-plugin/plugin.json")
    importing = write("import: [plugin/.claude-plugin/plugin.json]")
    for config in (load(path), find(project / "plugin"), load(importing)):
        assert list(config.servers) == ["s"]
        assert words_of(config) == ["node", f"{project}/plugin/main.js", "5", "fake-key-123"]
        assert os.path.normpath(resolve(config, "s").command.env["CLAUDE_PLUGIN_ROOT"]) == f"{project}/plugin"


def test_extensions_and_bundles_name_their_own_folder(write, project, home):
    extension = {"mcpServers": {"s": {"command": "node", "args": ["${extensionPath}${/}main.js"]}}}
    assert words_of(load(write(json.dumps(extension), "gemini-extension.json"))) == ["node", f"{project}/main.js"]
    start = {"command": "node", "args": ["${__dirname}/main.js", "${user_config.notes}"]}
    bundle = {"name": "s", "server": {"mcp_config": start}, "user_config": {"notes": {"default": "${HOME}/notes"}}}
    config = load(write(json.dumps(bundle), "manifest.json"))
    assert words_of(config) == ["node", f"{project}/main.js", f"{home}/notes"]


def test_the_timeouts_of_opencode_are_milliseconds(write):
    entry = {"command": ["node"], "timeout": {"startup": 90_000, "execution": 120_000}}
    server = load(write(json.dumps({"mcp": {"servers": {"s": entry}}}), "opencode.json")).servers["s"]
    assert (server.start_timeout_s, server.timeout_s) == (90, 120)


@pytest.mark.parametrize(
    ("name", "client", "redirect_uri"),
    [
        (".mcp.json", {"oauth": {"clientId": "c", "callbackPort": 8080}}, "http://localhost:8080/callback"),
        (".gemini/settings.json", {"oauth": {"clientId": "c"}}, "http://localhost:7777/oauth/callback"),
        (".gemini/settings.json", {"oauth": {"clientId": "c", "redirectUri": "http://[::1]:9/x"}}, "http://[::1]:9/x"),
        (".cursor/mcp.json", {"auth": {"CLIENT_ID": "${env:CLIENT}", "scopes": ["read"]}}, None),
    ],
)
def test_an_oauth_client_keeps_the_redirect_that_it_was_registered_with(name, client, redirect_uri, write, monkeypatch):
    monkeypatch.setenv("CLIENT", "c")
    login = resolve(load(write(json.dumps({"mcpServers": {"s": {"url": URL} | client}}), name)), "s").auth.login
    assert (login.client_id, login.redirect_uri) == ("c", redirect_uri)
