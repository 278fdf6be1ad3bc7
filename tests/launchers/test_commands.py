"""The launchers' commands, as people write them, are understood without running anything."""

import shlex

import pytest

from tests.launchers.machine import write_files
from toolvet.config import resolve, single_server_config
from toolvet.core.errors import UsageError
from toolvet.core.process import Command
from toolvet.servers.provenance import provenance
from toolvet.servers.sandbox.launchers import find_request
from toolvet.servers.sandbox.launchers.python import without_uv
from toolvet.servers.sandbox.launchers.requirements import as_requirement

FILES = {
    "app/pyproject.toml": "[project]\nname = 'app'\n[dependency-groups]\ndev = []\nlint = []\n"
    "[tool.uv.workspace]\nmembers = ['parts/*']",
    "app/parts/one/pyproject.toml": "[project]\nname = 'Part_One'\n[build-system]",
    "app/.venv/bin/tea": "",
    "inline.py": "# /// script\r\n# dependencies = ['leaf']\r\n# ///\r\n",
    "plain.py": "",
}


@pytest.fixture
def command(tmp_path):
    write_files(tmp_path, FILES)
    return lambda line: Command(shlex.split(line), {}, tmp_path)


@pytest.mark.parametrize(
    ("line", "specs", "words"),
    [
        ("npx -y @a/tea@1 --port 1", ["@a/tea@1"], ["", "--port", "1"]),
        ("npx -p a -p b tea x", ["a", "b"], ["tea", "x"]),
        ("npx -p a -c 'tea x'", ["a"], ["sh", "-c", "tea x"]),
        ("npm exec --yes tea -- --port 1", ["tea"], ["", "--port", "1"]),
        ("bunx --bun tea@latest x", ["tea@latest"], ["", "x"]),
        ("/opt/bun x -p a tea", ["a"], ["tea"]),
        ("pnpm --package=a dlx tea x", ["a"], ["tea", "x"]),
        ("pnpm dlx --allow-build=esbuild tea", ["tea"], [""]),
        ("uvx tea[cli]@1.0 x", ["tea[cli]@1.0"], ["tea", "x"]),
        ("uvx git+https://git.example/a/tea.git@v1", ["git+https://git.example/a/tea.git@v1"], ["tea"]),
        ("uv tool run --from a==1 --with 'b[x,y],c>=1,<2' tea", ["a==1", "b[x,y]", "c>=1,<2"], ["tea"]),
        ("uv run --frozen --with mcp[cli] mcp run plain.py", ["mcp[cli]"], ["mcp", "run", "plain.py"]),
        ("uv run --project app --no-group lint -m tea -v", [], ["python", "-m", "tea", "-v"]),
        ("uv run --script inline.py x", [], ["python", "inline.py", "x"]),
    ],
)
def test_a_command_is_split_into_its_packages_and_its_program(command, line, specs, words):
    request = find_request(command(line))
    assert (request.specs, request.words) == (specs, words)


@pytest.mark.parametrize(
    ("line", "package", "cwd", "selection"),
    [
        ("uv --directory app run tea", "app", "app", ["--group=dev"]),
        ("uv run --directory=app --no-dev --extra x tea", "app", "app", ["--extra=x"]),
        ("uv run --project app --all-groups tea", "app", ".", ["--group=dev", "--group=lint"]),
        ("uv run --project app --package part-one tea", "Part_One", ".", []),
        ("uv run --project app inline.py", "inline.py", ".", []),
    ],
)
def test_uv_run_finds_its_project(command, tmp_path, line, package, cwd, selection):
    request = find_request(command(line))
    assert (request.cwd, request._selection()) == (tmp_path / cwd, selection)
    config = single_server_config(shlex.split(line), cwd=str(tmp_path))
    assert provenance(resolve(config, "server")).package == package


def test_a_uv_run_that_installs_nothing_is_a_plain_command(command, tmp_path):
    assert without_uv(command("uv run plain.py x")).argv == ["python3", "plain.py", "x"]
    assert without_uv(command("uv run --directory app --no-sync tea")).argv == [str(tmp_path / "app/.venv/bin/tea")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bunx", "given no package"),
        ("uvx --from a", "given no program"),
        ("uv run --project app --package b c", "no member"),
    ],
)
def test_an_incomplete_command_says_what_it_lacks(command, line, message):
    with pytest.raises(UsageError, match=message):
        find_request(command(line))


@pytest.mark.parametrize(
    ("spec", "requirement"),
    [("a@1.0", "a==1.0"), ("a[b]@latest", "a[b]"), ("a@https://x.example/a.whl", "a@https://x.example/a.whl")],
)
def test_a_version_after_an_at_sign_becomes_a_requirement(spec, requirement):
    assert as_requirement(spec) == requirement
