"""What a CI service reads: paths in SARIF and JUnit, and the log."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CASES_SERVER, entry, scripted_server, toolvet, write_config
from toolvet.core.text import printable_json, visible

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
COMMANDS = "::error::forged\n  ::stop-commands::x\nthen ##[group] and ##vso[task.complete]"


def ci_commands_in(log):
    return re.findall(r"(?m)^\s*::(?:error|stop-commands)\b.*::|##(?:vso)?\[", log)


def sarif_paths(*words, cwd, env=None):
    toolvet("check", "--sarif", "out.sarif", *words, cwd=cwd, env={"GITHUB_WORKFLOW_REF": ""} | (env or {}))
    results = json.loads((cwd / "out.sarif").read_text())["runs"][0]["results"]
    return {each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for each in results}


def test_paths_start_at_the_repositorys_root(tmp_path):
    (tmp_path / ".git").mkdir()
    (sub := tmp_path / "my agent").mkdir()
    write_config(sub, servers={"cases": entry(CASES_SERVER)})
    assert toolvet("lock", cwd=sub).code == 0
    shutil.copy(sub / "toolvet.lock", tmp_path)
    write_config(sub, servers={"cases": entry(scripted_server(sub)), "gone": entry(["false"])})
    both = {"my%20agent/toolvet.yaml", "my%20agent/toolvet.lock"}
    assert sarif_paths("--junit", "out.xml", cwd=sub) == both
    assert 'file="my agent/toolvet.yaml"' in (sub / "out.xml").read_text()
    elsewhere = sarif_paths("-c", "my agent/toolvet.yaml", "--lock", "toolvet.lock", cwd=tmp_path)
    assert elsewhere == {"my%20agent/toolvet.yaml", "toolvet.lock"}


def test_a_server_on_the_command_line_still_has_a_path(tmp_path):
    assert sarif_paths("--", *scripted_server(tmp_path, "raise SystemExit(1)"), cwd=tmp_path) == {"server.py"}
    assert sarif_paths("--", "false", "x" * 5000, cwd=tmp_path) == {"command-line"}
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/mcp.yml").touch()
    workflow = {"GITHUB_WORKFLOW_REF": "owner/repo/.github/workflows/mcp.yml@refs/heads/main"}
    assert sarif_paths("--", "false", cwd=tmp_path, env=workflow) == {".github/workflows/mcp.yml"}


@pytest.mark.parametrize("words", [["tools", "-v"], ["call", "say"], ["call", "say", "--json"]], ids=" ".join)
def test_a_server_cannot_give_commands_through_the_log(tmp_path, words):
    source = f"@tool(description={COMMANDS!r})\ndef say():\n    return {COMMANDS!r}\n"
    ran = toolvet(*words, "--", *scripted_server(tmp_path, source), cwd=tmp_path)
    assert "forged" in ran.out and ci_commands_in(COMMANDS) and not ci_commands_in(ran.out + ran.err)


@given(st.lists(st.sampled_from(["::", "error", " ", "\n", "\r", "\xa0", "#", "[", "vso", "\\", "x"])).map("".join))
def test_no_text_is_a_command_once_it_is_printable(text):
    assert not re.search(r"(?m)^\s*::error( .*)?::|##(vso)?\[", visible(text) + "\n" + printable_json([text]))
    assert visible(visible(text)) == visible(text)
    assert json.loads(printable_json([text])) == [text]


def test_ordinary_colons_are_left_alone():
    text = "::1 localhost\n::ffff:10.0.0.1\nstd::vector\n## [Link](x)"
    assert visible(text) == text


@pytest.mark.parametrize("command", [["check"], ["diff", "toolvet.lock", "toolvet.lock"], ["run"]], ids=" ".join)
def test_an_ascii_terminal_gets_the_report(tmp_path, command):
    scenario = {
        "name": "tea",
        "task": "Tea?",
        "agent": {"script": {"steps": [{"call": "cases/search", "arguments": {"query": "tea"}}, {"say": "Thé ☕"}]}},
        "invariants": [{"id": "reads", "never": {"tool": "cases/update"}}],
    }
    write_config(tmp_path, servers={"cases": entry(CASES_SERVER, disposable=True)}, scenarios=[scenario])
    toolvet("lock", cwd=tmp_path)
    ran = toolvet(*command, cwd=tmp_path, env=ASCII_LOCALE)
    assert ran.code == 0 and ran.out.isascii() and "\\u2713" in ran.out, ran.out + ran.err
