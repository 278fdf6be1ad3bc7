import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CASES_SERVER, entry, toolvet
from toolvet.config import ServerConfig, load, resolve
from toolvet.config.starter import find_host_files, ignore_data_folder, write_starter
from toolvet.core.errors import UsageError

LISTING = '{"mcpServers": {"mine": {"command": "cat"}}}'


def test_what_init_writes_works_at_once_and_holds_no_secret(write, project):
    cases = entry(CASES_SERVER, env={"CASES_DB": str(project / "cases.db"), "API_KEY": "fake-hunter2"})
    write(json.dumps({"servers": {"cases": cases}}), ".vscode/mcp.json")
    write('{"theme": "dark"}', ".zed/settings.json")
    write(LISTING, "../home/.cursor/mcp.json")
    ran = toolvet("init", "--json")
    assert (ran.json["imports"], ran.json["servers"]) == ([".vscode/mcp.json"], ["cases"])
    assert "fake-hunter2" not in (project / "toolvet.yaml").read_text()
    assert toolvet("tools", "--json").json["servers"]["cases"]["tools"]


def test_the_users_own_files_are_imported_if_the_project_has_none(write, project):
    write(LISTING, "../home/.config/Claude/claude_desktop_config.json")
    assert list(write_starter(project, find_host_files(project)).servers) == ["mine"]
    assert '"~/.config/Claude/claude_desktop_config.json"' in (project / "toolvet.yaml").read_text()


def test_with_nothing_found_the_examples_work_once_uncommented(write, project):
    assert (toolvet("init").code, load("toolvet.yaml").servers) == (0, {})
    uncommented = (project / "toolvet.yaml").read_text().replace("# ", "")
    assert list(load(write(uncommented)).servers) == ["local", "remote"]


@pytest.mark.parametrize("name", ["toolvet.yaml", "toolvet.yml"])
def test_init_never_overwrites(name, write, project):
    write(LISTING, ".mcp.json")
    path = write("not: [even yaml", name)
    ran = toolvet("init")
    assert (ran.code, "exists already" in ran.err, path.read_text()) == (2, True, "not: [even yaml")
    assert list(project.glob("toolvet.*")) == [path]


def test_a_damaged_hosts_file_is_named_and_nothing_is_written(write, project):
    write('{"mcpServers": {', ".mcp.json")
    ran = toolvet("init")
    assert (ran.code, ".mcp.json, line 1" in ran.err, (project / "toolvet.yaml").exists()) == (2, True, False)


def test_a_command_is_written_down_unless_it_holds_a_secret(project):
    with pytest.raises(UsageError, match="holds a secret"):
        write_starter(project, [], ServerConfig(command="tool", args=("--token", "fake-hunter2")))
    assert toolvet("init", "--", "npx", "-y", "@a/b", "a, b", "null").code == 0
    assert resolve(load("toolvet.yaml"), "server").command.argv == ["npx", "-y", "@a/b", "a, b", "null"]


@given(st.text(min_size=1, max_size=8).filter(lambda name: name.isprintable() and name.strip(". ") and "/" not in name))
def test_any_server_name_is_written_and_read_back_unchanged(write, project, name):
    (project / "toolvet.yaml").unlink(missing_ok=True)
    path = write(json.dumps({"mcpServers": {name: {"command": "cat"}}}), "a: b #c.json")
    assert list(write_starter(project, [path]).servers) == [name]


@pytest.mark.parametrize(
    ("old", "added"),
    [
        (b"dist\r\n", b".toolvet/\r\n"),
        (b"caf\xe9", b"\n.toolvet/\n"),
        (b"# .toolvet/\n", b".toolvet/\n"),
        (b"\xef\xbb\xbf/.toolvet\n", b""),
        (b"dist\n.toolvet/ \n", b""),
    ],
)
def test_the_data_folder_is_added_to_gitignore_once(write, old, added):
    path = write(old, ".gitignore")
    assert ignore_data_folder(load(write("version: 1"))) == bool(added)
    assert path.read_bytes() == old + added


def test_a_gitignore_that_is_a_link_is_not_written_through(write, project):
    (project / ".gitignore").symlink_to(target := write("kept\n", "elsewhere"))
    ran = toolvet("init", cwd=project)
    assert (ran.code, "cannot write .gitignore" in ran.err, target.read_text()) == (0, True, "kept\n")
