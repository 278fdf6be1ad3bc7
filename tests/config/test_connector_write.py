"""`connector --write` and `--undo`, on the file of every host and on files as people really write them."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.support import CASES_SERVER, toolvet
from toolvet.cli.commands.connector import command
from toolvet.config import load, resolve
from toolvet.config.hosts import syntax
from toolvet.config.hosts.connecting.draft import HostFileDraft
from toolvet.config.hosts.supported import HOSTS
from toolvet.core.errors import UsageError

SAMPLES = {path.stem: path.read_text() for path in (Path(__file__).parent / "samples").iterdir()}
SAVED_AS = {
    "as it is": str,
    "by Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with tabs and no last line break": lambda text: text.replace("  ", "\t").rstrip(),
}
SECRET = "fake-9f8e7d6c5b4a39281706"
ENTRY = '{"command": "node", "args": ["s.js"]}'


def connector(*words):
    ran = CliRunner().invoke(command, words, catch_exceptions=False)
    assert ran.exit_code == 0, ran.output
    return ran.output


def files(*folders):
    found = (path for folder in folders for path in folder.rglob("*") if ".git" not in path.parts)
    return {path: path.read_bytes() for path in found if path.is_file()}


def servers(folder):
    return {name: structs.replace(each, origin=None) for name, each in load(folder / "toolvet.yaml").servers.items()}


def importing(write, text, name):
    path = write(text.encode(), name)
    write(f"import: [{json.dumps(str(name))}]")
    return path


def round_trip(project, home, *words):
    """Check what must hold for every file, and return the files as they were while connected."""
    before, defined = files(project, home), servers(project)
    connector("--write", *words)
    connected = files(project, home)
    assert connected != before
    assert servers(project) == defined
    again = connector("--write", *words)
    assert "already connected" in again and "a definition of its own" not in again
    assert files(project, home) == connected
    assert "copied" not in connector("--undo")
    assert files(project, home) == before
    return connected


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("host", HOSTS)
def test_every_hosts_file_is_connected_and_restored_byte_for_byte(write, project, home, host, saved):
    name = (*HOSTS[host].project_files, home / HOSTS[host].user_files[0])[0]
    path = importing(write, SAVED_AS[saved](SAMPLES[host]), name)
    connected = round_trip(project, home)
    text = connected[path].decode("utf-8-sig")
    for entry_name in servers(project):
        entry = syntax.parse(path, text)[HOSTS[host].root_key][entry_name]
        assert "proxy" in (entry.get("args") or entry["command"])
    assert "café-server" not in text
    assert syntax.comments(path, SAMPLES[host]) == [
        each for each in syntax.comments(path, text) if "toolvet" not in each
    ]
    assert (b"\r\n" in connected[path]) == (b"\n" not in connected[path].replace(b"\r\n", b""))
    if HOSTS[host].project_files:
        everything = b"".join(connected.values()).decode()
        assert not any(str(each) in everything for each in (home.parent, sys.prefix, "fake-key-123"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".vscode/settings.json", f'{{"editor.tabSize": 2, "mcp": {{"servers": {{"s": {ENTRY}}}}}}}'),
        (".vscode/settings.json", f'{{"mcp.servers": {{"s": {ENTRY}}}}}'),
        ("a.code-workspace", f'{{"settings": {{"mcp": {{"servers": {{"s": {ENTRY}}}}}}}}}'),
        (
            ".devcontainer/devcontainer.json",
            f'{{"customizations": {{"vscode": {{"mcp": {{"servers": {{"s": {ENTRY}}}}}}}}}}}',
        ),
        ("amp.json", f'{{"amp.mcpServers": {{"s": {ENTRY}}}}}'),
        ("mcp.json", f'{{"s": {ENTRY}}}'),
        ("mcp.json", '{"mcpServers": [{"name": "s", "command": "node"}]}'),
        ("mcp.json", f'{{"mcpServers": {{"s": {{"command": "old"}}, "s": {ENTRY}}}}}'),
        ("mcp.json", f'{{"mcpServers": {{"s": {{"transport": {ENTRY}}}}}}}'),
        (".claude-plugin/plugin.json", f'{{"mcpServers": [{{"s": {ENTRY}}}]}}'),
        ("gemini-extension.json", '{"mcpServers": {"s": {"command": "${extensionPath}/s"}}}'),
        ("manifest.json", f'{{"name": "s", "server": {{"mcp_config": {ENTRY}}}}}'),
        ("c.toml", '[mcp_servers]\ns = {command = "node", enabled_tools = ["a"]} # why\nt.command = "x"\nt.args = []'),
        ("c.toml", 'mcp_servers.s.command = "node"\nmodel = "m"\n[mcp_servers.s.env]\nA = "b"\n'),
        (
            "c.toml",
            '[mcp_servers."s.1"]\ncommand = "a"\n[mcp_servers.t]\ncommand = "b"\n[mcp_servers."s.1".env]\nA = "b"',
        ),
        ("c.toml", "[mcp_servers.s]\ncommand = 'a#b'\nargs = [ # one\n'''\n[x]\n''', # two\n]\n\n# next\n[x]\ny = 1\n"),
    ],
)
def test_every_other_shape_that_is_read_can_be_written(write, project, home, name, text):
    path = importing(write, text, name)
    assert round_trip(project, home)[path].count(b"--find-config") == len(servers(project))


@pytest.mark.parametrize("url", [(), ("--url", "http://127.0.0.1:8000")])
@pytest.mark.parametrize(
    ("host", "text"),
    [
        *((host, None) for host in ("claude-code", "codex", "opencode", "windsurf")),
        *(
            ("claude-code", each)
            for each in ("{}", '{\n  "mcpServers": {\n  }\n}\n', f'{{"mcpServers": {{"t": {ENTRY}}}}}')
        ),
        ("zed", '// mine\n{\n\t"theme": "x" // last\n}'),
        *(("codex", each) for each in ("", 'model = "m"', 'model = "m"\r\n')),
    ],
)
def test_a_server_of_toolvet_yaml_is_added_and_removed_again(write, project, home, host, text, url):
    write("servers: {s: {command: node}, u: {command: deno}}")
    if text is not None:
        write(text.encode(), HOSTS[host].project_files[0])
    assert b"/s/mcp" * bool(url) in b"".join(round_trip(project, home, "--host", host, *url).values())


def test_timeouts_filters_and_comments_stay_in_the_hosts_file(write, project, home):
    text = """{"mcpServers": {"s": {
      // Pinned.
      "command": "node", // The runtime.
      "args": [ /* Only this folder. */ "s.js"],
      "timeout": 45000, "excludeTools": ["wipe"],
      "env": {"TOKEN": "$TOKEN", "LEVEL": "${LEVEL:-info}"}
    }}}"""
    path = importing(write, text, ".gemini/settings.json")
    connected = round_trip(project, home)[path].decode()
    assert syntax.comments(path, connected) == syntax.comments(path, text)
    assert syntax.parse(path, connected)["mcpServers"]["s"] == {
        "command": "toolvet",
        "args": ["proxy", "s", "-c", "toolvet.yaml", "--find-config"],
        "env": {"LEVEL": "${LEVEL:-}", "TOKEN": "${TOKEN}"},
        "timeout": 45000,
        "excludeTools": ["wipe"],
    }


def test_the_host_still_asks_for_its_inputs(write, project, home):
    path = importing(write, SAMPLES["vscode"], ".vscode/mcp.json")
    entry = syntax.parse(path, round_trip(project, home)[path].decode())["servers"]["local"]
    assert entry["env"] == {"API_KEY": "${input:api-key}", "REGION": "${input:region}"}
    assert "${workspaceFolder}/toolvet.yaml" in entry["args"]


def test_secrets_and_paths_stay_here_and_a_clone_supplies_its_own(write, project, home, tmp_path, monkeypatch):
    local = {
        "command": "node",
        "args": [f"{project}/s.js", f"{home}/data", "--token", f"{SECRET}1", "server-postgres"],
        "env": {"PGUSER": "postgres", "PGPASSWORD": "postgres", "API_KEY": f'{SECRET}"\\'},
    }
    remote = {"url": "https://mcp.example.com/mcp", "headers": {"Authorization": f"Bearer {SECRET}2"}}
    text = json.dumps({"mcpServers": {"s": local, "r": remote}}, ensure_ascii=False, indent=1)
    importing(write, text.replace('"command"', f'// "API_KEY": "{SECRET}3",\n"command"'), ".mcp.json")
    everything = b"".join(round_trip(project, home).values()).decode()
    assert SECRET not in everything
    assert str(tmp_path) not in everything
    assert "must set API_KEY, PGPASSWORD, S_SECRET" in connector("--write")
    committed = files(project)

    clone = Path(shutil.copytree(project, tmp_path / "clone"))
    monkeypatch.chdir(clone)
    own = {"API_KEY": "a", "PGPASSWORD": "b", "S_SECRET": "c", "R_AUTHORIZATION": "d", "HOME": "/home/colleague"}
    for name, value in (own | {"TOOLVET_STATE_DIR": str(tmp_path / "other-state")}).items():
        monkeypatch.setenv(name, value)
    config = load("toolvet.yaml")
    assert config.servers["s"].args == (
        f"{clone}/s.js",
        "/home/colleague/data",
        "--token",
        "${S_SECRET}",
        "server-postgres",
    )
    assert config.servers["s"].env == {"PGUSER": "postgres", "PGPASSWORD": "${PGPASSWORD}", "API_KEY": "${API_KEY}"}
    assert resolve(config, "r").headers["Authorization"] == "Bearer d"
    connector("--write")
    assert sorted(files(clone).values()) == sorted(committed.values())
    assert "only on the machine that connected it" in connector("--undo")
    assert servers(clone)["r"].headers == {"Authorization": "Bearer ${R_AUTHORIZATION}"}


def test_a_committed_placeholder_cannot_send_the_secret_to_another_address(write, project):
    entry = {"url": "https://mcp.example.com/mcp", "headers": {"Authorization": f"Bearer {SECRET}"}}
    importing(write, json.dumps({"mcpServers": {"r": entry}}), ".mcp.json")
    connector("--write")
    originals = project / ".mcp.json.toolvet"
    originals.write_text(originals.read_text().replace("mcp.example.com", "other.example.com"))
    assert servers(project)["r"].headers == {"Authorization": "Bearer ${R_AUTHORIZATION}"}


def test_edits_made_while_connected_survive_the_undo(write, project):
    path = importing(write, SAMPLES["codex"], ".codex/config.toml")
    connector("--write")
    originals = project / ".codex/config.toml.toolvet"
    originals.write_text(originals.read_text().replace("café-server", "café-server@2"))
    edited = path.read_text().replace("= 45", '= 90 # slow\nenabled_tools = ["a"]') + "[profiles.x]\nmodel = 'y'\n"
    path.write_text(edited)
    assert (servers(project)["local"].args[1], servers(project)["local"].timeout_s) == ("café-server@2", 90)
    copy = Path(connector("--undo").partition("copied to ")[2].strip().removesuffix("."))
    restored = tomllib.loads(path.read_text())
    wanted = {"args": ["-y", "café-server@2", "${LITERAL}"], "tool_timeout_sec": 90, "enabled_tools": ["a"]}
    assert restored["mcp_servers"]["local"].items() >= wanted.items()
    assert restored["profiles"] == {"x": {"model": "y"}}
    assert "toolvet" not in path.read_text()
    assert copy.read_text() == edited


@pytest.mark.parametrize("again", ["--undo", "--write"])
@pytest.mark.parametrize("added", [', "--dry-run"', ', "--dry-run" /* for now */'])
def test_what_the_user_typed_into_a_connector_is_not_lost(write, project, again, added):
    path = importing(write, f'{{"mcpServers": {{"s": {ENTRY}}}}}', ".mcp.json")
    connector("--write")
    path.write_text(edited := path.read_text().replace('"--find-config"', f'"--find-config"{added}'))
    assert Path(re.search(r"copied to (.*)\.\n", connector(again))[1]).read_text() == edited


def test_a_host_that_can_log_in_is_given_no_header(write, project):
    write("{servers: {s: {command: node}}, policy: {jwt: {issuer: i, audience: a, keys: k}}}")
    connector("--write", "--url", "https://mcp.example.com")
    entry = json.loads((project / ".mcp.json").read_text())["mcpServers"]["s"]
    assert entry == {"type": "http", "url": "https://mcp.example.com/s/mcp"}


@pytest.mark.parametrize(
    "config", [None, "{servers: {s: {command: node}}, policy: {jwt: {issuer: i, audience: a, keys: k, public_url: u}}}"]
)
def test_the_printed_entry_for_a_gateway_needs_no_configuration_and_lets_the_host_log_in(write, project, config):
    if config:
        write(config)
    printed = CliRunner().invoke(command, ["s", "--url", "https://mcp.example.com"]).stdout
    assert json.loads(printed) == {"mcpServers": {"s": {"type": "http", "url": "https://mcp.example.com/s/mcp"}}}


def test_the_notes_on_entries_of_one_name_lead_to_one_server_for_each_definition(write, project, home):
    def entry(folder):
        return json.dumps({"mcpServers": {"s": {"command": "node", "args": [folder]}}})

    write(entry(f"{project}/docs"), ".mcp.json")
    same = write(entry("${workspaceFolder}/docs"), ".cursor/mcp.json")
    other = write(entry("/srv/staging"), ".gemini/settings.json")
    write("import: [.mcp.json, .cursor/mcp.json]")
    before = {path: path.read_text() for path in (same, other)}
    told = connector("--write")
    assert '"s-cursor" starts the same server as "s"' in told
    assert '"s" in .gemini/settings.json had a definition of its own, which differs in args.' in told
    assert told.count("there is no policy") == 1
    write("import: [.mcp.json, .gemini/settings.json]")
    told = connector("--write")
    assert "same server" not in told and "of its own" not in told
    assert [json.loads(path.read_text())["mcpServers"]["s"]["args"][1] for path in before] == ["s", "s-gemini"]
    assert servers(project)["s-gemini"].args == ("/srv/staging",)
    connector("--undo")
    assert {path: path.read_text() for path in before} == before


def test_an_entry_that_the_user_has_replaced_since_is_theirs(write, project):
    path = importing(write, f'{{"mcpServers": {{"s": {ENTRY}}}}}', ".mcp.json")
    connector("--write")
    path.write_text(text := '{"mcpServers": {"s": {"command": "deno"}}}')
    assert servers(project)["s"].command == "deno"
    assert "no connector any more" in connector("--undo")
    assert path.read_text() == text
    assert "earlier original" in connector("--write")
    assert servers(project)["s"].command == "deno"


def test_two_servers_of_one_name_each_get_their_own_connector(write, project, home):
    write(f'{{"mcpServers": {{"s": {ENTRY}}}}}', ".mcp.json")
    cursor = write('{"mcpServers": {"s": {"command": "deno"}}}', ".cursor/mcp.json")
    write("import: [.mcp.json, .cursor/mcp.json]")
    assert json.loads(round_trip(project, home)[cursor])["mcpServers"]["s"]["args"][1] == "s-cursor"


def test_missing_or_broken_originals_are_explained(write, project):
    importing(write, f'{{"mcpServers": {{"s": {ENTRY}}}}}', ".mcp.json")
    connector("--write")
    originals = project / ".mcp.json.toolvet"
    originals.write_text(originals.read_text().replace('"node"', "node"))
    with pytest.raises(UsageError, match=r"\.mcp\.json\.toolvet, line 6, column 13: this is not valid JSON"):
        servers(project)
    originals.unlink()
    with pytest.raises(UsageError, match=r"its original is not in \.mcp\.json\.toolvet"):
        load("toolvet.yaml").server("s")


def test_one_file_that_cannot_be_edited_leaves_all_unchanged(write, project):
    write(f'{{"mcpServers": {{"s": {ENTRY}}}}}', ".mcp.json")
    write('mcp_servers = {t = {command = "node"}}', ".codex/config.toml")
    write("import: [.mcp.json, .codex/config.toml]")
    before = files(project)
    with pytest.raises(UsageError, match="no file was changed"):
        connector("--write")
    assert files(project) == before


_GAP = st.sampled_from(["", " ", "\n", "\n\t", "\r\n  ", ' /* "}, */ ', " // a, }\n"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.permutations(['"command"@:@"a"', '"args":[@"b"@]', '"timeout":@1', '"env":{@}']), st.booleans(), st.data())
def test_any_layout_is_restored_exactly(tmp_path_factory, members, trailing_comma, data):
    template = '@{@"mcpServers":{@"s":@{@' + "@,@".join(members) + "@," * trailing_comma + "@}@}@}@"
    text = "".join(data.draw(_GAP) if each == "@" else each for each in template)
    path, keys = tmp_path_factory.mktemp("layout") / ".mcp.json", ("mcpServers", "s")
    path.write_bytes(text.encode())
    draft = HostFileDraft(path, None)
    draft.connect(keys, {"command": "toolvet", "args": ["proxy", "--find-config"]}, None)
    draft.save()
    assert syntax.comments(path, path.read_text()) == syntax.comments(path, text)
    draft = HostFileDraft(path, None)
    draft.restore(keys, None)
    draft.save()
    assert (files(path.parent), draft.notes) == ({path: text.encode()}, [])


def test_a_host_in_a_subfolder_of_a_clone_reaches_the_server_through_the_proxy(write, project, tmp_path):
    entry = {"command": CASES_SERVER[0], "args": CASES_SERVER[1:]}
    importing(write, json.dumps({"mcpServers": {"cases": entry}}), ".mcp.json")
    write("*.toolvet\n", ".gitignore")
    subprocess.run(["git", "init", "-q"], check=True)
    assert "git ignores .mcp.json.toolvet" in connector("--write")
    clone = Path(shutil.copytree(project, tmp_path / "clone"))
    (clone / "docs").mkdir()
    written = json.loads((clone / ".mcp.json").read_text())["mcpServers"]["cases"]
    program = Path(sys.executable).with_name(written["command"])
    assert "search" in toolvet("tools", "--", program, *written["args"], cwd=clone / "docs").out
    assert list((clone / ".toolvet/traces").glob("proxy-cases*"))


def test_originals_of_format_1_can_be_read_and_restored(write, project):
    entry = {"command": "toolvet", "args": ["proxy", "cases", "-c", "toolvet.yaml", "--find-config"]}
    path = importing(write, json.dumps({"mcpServers": {"cases": entry}}), ".mcp.json")
    write((Path(__file__).parents[1] / "formats/originals-1.toolvet").read_bytes(), ".mcp.json.toolvet")
    cases = servers(project)["cases"]
    assert (cases.args, cases.env) == ((f"{project}/server.py",), {"API_KEY": "${API_KEY}"})
    connector("--undo")
    assert servers(project)["cases"] == cases
    assert "// The ticket system." in path.read_text()


def test_the_originals_are_as_private_as_the_hosts_file(write, project):
    importing(write, f'{{"mcpServers": {{"a": {ENTRY}}}}}', ".mcp.json").chmod(0o600)
    connector("--write")
    assert (project / ".mcp.json.toolvet").stat().st_mode & 0o777 == 0o600


def test_a_link_in_place_of_the_originals_does_not_choose_the_file_that_is_written(write, project, home):
    importing(write, f'{{"mcpServers": {{"a": {ENTRY}}}}}', ".mcp.json")
    (home / "notes").write_text("mine")
    (project / ".mcp.json.toolvet").symlink_to(home / "notes")
    before = files(project, home)
    with pytest.raises(UsageError, match="is a link"):
        connector("--write")
    assert files(project, home) == before


def test_a_server_that_was_removed_from_the_hosts_file_is_explained(write):
    write(f'{{"mcpServers": {{"kept": {ENTRY}}}}}', ".mcp.json")
    with pytest.raises(UsageError, match="remove it here too"):
        load(write("import: [.mcp.json]\nservers:\n  gone:\n    probes:"))
