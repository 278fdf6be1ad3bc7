import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.config import find, load, resolve
from toolvet.config.hosts import syntax
from toolvet.config.hosts.supported import HOSTS
from toolvet.core.errors import UsageError

KEY = "fake-key-123"
LAST_ARGUMENTS = {
    "claude-code": ["/srv/data", "$HOME"],
    "claude-desktop": ["Authorization:${API_KEY}"],
    "cursor": ["PROJECT/data", "HOME_FOLDER"],
    "vscode": ["eu", "8080"],
    "codex": ["${LITERAL}"],
    "gemini": ["HOME_FOLDER"],
    "windsurf": [],
    "zed": [],
    "devin": [],
    "opencode": ["HOME_FOLDER", "${LITERAL}"],
}
SAVED = {
    "plainly": lambda text: text.encode(),
    "on Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "with tabs": lambda text: text.replace("  ", "\t").rstrip().encode(),
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["//", "/*", ",]", '",}', "\\", "${A}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def sample(host):
    [path] = Path(__file__).with_name("samples").glob(f"{host}.*")
    return path.read_text()


def places(host):
    return [*host.project_files, *(f"../home/{name}" for name in host.user_files)]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("host", "place"), [(host.id, place) for host in HOSTS.values() for place in places(host)])
def test_each_hosts_file_is_read_as_that_host_reads_it(host, place, saved, write, project, home, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    monkeypatch.setenv("WHOLE_HEADER", f"Bearer {KEY}")
    monkeypatch.delenv("DATA", raising=False)
    monkeypatch.delenv("REGION", raising=False)
    (home / "key.txt").write_text(f"{KEY}\n")
    config = load(write(SAVED[saved](sample(host)), place))

    local = resolve(config, "local")
    words = [os.path.normpath(word) for word in local.command.argv]
    words = [word.replace(str(project), "PROJECT").replace(str(home), "HOME_FOLDER") for word in words]
    assert words == ["npx", "-y", "café-server", *LAST_ARGUMENTS[host]]
    assert (local.command.env, local.command.cwd.resolve()) == ({"API_KEY": KEY}, project)
    assert KEY in local.secrets
    if HOSTS[host].url_key:
        remote = resolve(config, "remote")
        assert (remote.url, remote.headers) == ("https://mcp.example.com/mcp", {"Authorization": f"Bearer {KEY}"})
        assert KEY in remote.secrets


@pytest.mark.parametrize(
    ("host", "name", "why"),
    [("vscode", "socket", "unix"), ("codex", "off", "switched off"), ("zed", "extension", "ext")],
)
def test_an_entry_that_gives_no_server_is_skipped_with_its_reason(host, name, why, write):
    config = load(write(sample(host), HOSTS[host].project_files[0]))
    assert list(config.servers) == ["local", "remote"]
    with pytest.raises(UsageError, match=why):
        config.server(name)


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_a_hosts_timeout_is_read_in_its_own_unit(host, write):
    assert load(write(sample(host), HOSTS[host].project_files[0])).servers["local"].timeout_s == 45


def test_a_servers_line_number_ignores_a_comment_that_names_it(write):
    origin = load(write(sample("vscode"), ".vscode/mcp.json")).servers["local"].origin
    assert (origin.file, origin.line) == (".vscode/mcp.json", 6)


def test_only_this_projects_entries_of_claude_codes_own_file_count(write, project):
    def listing(name):
        return {"mcpServers": {name: {"command": "cat"}}}

    document = listing("everywhere") | {"projects": {str(project): listing("here"), "/other": listing("there")}}
    assert list(load(write(json.dumps(document), "../home/.claude.json")).servers) == ["everywhere", "here"]


def test_one_name_in_two_files_is_one_server_only_if_the_entries_agree(write, project):
    write('{"mcpServers": {"same": {"command": "cat"}, "other": {"command": "a"}}}', ".mcp.json")
    write('{"mcpServers": {"same": {"command": "cat"}, "other": {"command": "b"}}}', ".cursor/mcp.json")
    assert list(find(project).servers) == ["same", "other", "other-cursor"]


def test_a_file_extension_may_be_in_capitals(write):
    assert "local" in load(write(sample("codex"), "CONFIG.TOML")).servers


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.json", '{ // one\n  "mcpServers": {\n    "a": {} "b": {}}}', "line 3, column 13: .*expecting ','"),
        ("a.json", '{ /* one\n two */ "a": "\\d+"}', "line 2, column 15: .*backslash twice"),
        ("a.json", "{\n  \u201cmcpServers\u201d: {}}", "line 2, column 3: .*curly quotes"),
        ("a.json", '{\n\xa0"mcpServers": {}}', "line 2, column 1: .*no-break"),
        ("a.json", "```json\n{}\n```", "line 1, column 1: .*Remove the ```"),
        ("a.json", "{\n<<<<<<< HEAD\n}", "line 2, column 1: .*merge conflict"),
        ("a.json", '{"mcpServers": {\n"a": {"command": "ca', "line 2, column 18: .*unterminated string"),
        ("a.json", '{"mcpServers": {\n"a": {"command": "cat", "args": "-n"}}}', 'line 2: server "a": .*args'),
        ("a.json", '{"mcpServers": {\n"a": {"comand": "cat"}}}', 'line 2: server "a": it needs a "command"'),
        ("a.json", '{"mcpServers": [1]}', "line 1: .*must map names"),
        ("a.json", "[]", "expected an object"),
        ("a.json", "", "lists no servers"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("a.json", "1" * 5000, "too many digits", id="digits"),
        ("a.json", "{}".encode("utf-16"), "not UTF-8"),
        ("a.toml", "[mcp_servers.a]\ncommand = cat", "line 2, column 11: .*not valid TOML"),
    ],
)
def test_a_damaged_file_gives_its_name_the_place_and_the_cause(name, text, said, write):
    with pytest.raises(UsageError, match=f"^{name}.*{said}"):
        load(write(text, name))


@given(JSON)
def test_comments_and_trailing_commas_change_no_value(value):
    lines = json.dumps({"value": value}, indent=1).split("\n")
    with_commas = [line if line.endswith((",", "{", "[")) else f"{line}," for line in lines[:-1]]
    text = "\n".join(f'/* "a */ {line} // it\'s "b' for line in [*with_commas, "}"])
    assert syntax.parse(Path("a.json"), text) == {"value": value}


KEYS = ["type", "command", "args", "cwd", "env", "envFile", "url", "headers", "oauth", "timeout", "env_vars"]


@given(st.sampled_from([{"command": "cat"}, {"url": "https://example.com"}]), st.sampled_from(KEYS), JSON)
def test_any_entry_gives_a_server_or_a_usage_error(write, start, key, value):
    with suppress(UsageError):
        target = resolve(load(write(json.dumps({"mcpServers": {"a": start | {key: value}}}), "a.json")), "a")
        assert target.command or target.url
