"""`uvx` and the forms of `uv run` are audited, pinned and confined."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.launchers.machine import python_server, write_files
from tests.team.people import git

SERVER = python_server("leaf.WORD", "import leaf")
PROJECT = """
[project]
name = "tea"
version = "1"
requires-python = ">=3.9"
dependencies = ["leaf"]
scripts = {tea = "tea:serve"}
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""


def publish_leaf(registry, version, word):
    return registry.publish_python("leaf", version, {"leaf.py": f"WORD = '{word}'"})


def test_uvx_is_synced_to_the_audited_versions_and_hashes(registry, machine, colleague):
    leaf = publish_leaf(registry, "1.0", "tea")
    registry.publish_python("tea-server", "1.0", {"tea.py": SERVER}, ["leaf"], "tea:serve")
    machine.configure("uvx tea-server@latest")
    colleague.configure("uvx tea-server@latest", unconfined=True)
    colleague.adopt(approval := machine.approve())
    assert (approval.code.packages["leaf==1.0"], machine.call()) == (leaf, "tea")
    publish_leaf(registry, "2.0", "coffee")
    assert (colleague.sync().state, colleague.call()) == ("fetched", "tea")

    shutil.rmtree(machine.cache)
    publish_leaf(registry, "1.0", "gin")
    outcome = machine.sync()
    assert outcome.state == "failed" and f"and {leaf} was approved" in outcome.message


def test_a_project_runs_its_own_program_at_the_versions_of_its_lock(registry, machine, colleague):
    publish_leaf(registry, "1.0", "tea")
    write_files(machine.project / "tea", {"pyproject.toml": PROJECT, "src/tea/__init__.py": SERVER})
    subprocess.run(["uv", "lock", "--quiet"], cwd=machine.project / "tea", check=True)
    publish_leaf(registry, "2.0", "coffee")
    machine.configure("uv --directory tea run tea")
    shutil.copytree(machine.project, colleague.project, dirs_exist_ok=True)
    colleague.adopt(approval := machine.approve())
    assert [*approval.code.files] == ["tea/pyproject.toml", "tea/src/tea/__init__.py", "tea/uv.lock"]
    assert (approval.package, colleague.sync().state, colleague.call()) == ("tea", "fetched", "tea")
    assert sorted(path.name for path in colleague.project.glob("tea/*")) == ["pyproject.toml", "src", "uv.lock"]
    write_files(colleague.project, {"tea/src/tea/__init__.py": SERVER + "#"})
    assert "tea/src/tea/__init__.py was changed" in colleague.refusal()


def test_a_script_gets_its_inline_dependencies_and_those_of_with(registry, machine):
    publish_leaf(registry, "1.0", "tea")
    wheel_hash = registry.publish_python("extra", "1.0", {"extra.py": "WORD = 's'"})
    wheel = shutil.copy(next(registry.folder.glob("simple/extra/*")), machine.project)
    source = python_server("leaf.WORD + extra.WORD", "import leaf, extra")
    metadata = '# /// script\n# dependencies = ["leaf"]\n# ///\n'
    write_files(machine.project, {"server.py": metadata + source, "pyproject.toml": PROJECT.replace("leaf", "absent")})
    machine.configure("uv", args=["run", "--with", wheel, "server.py"])
    pin = machine.approve().code
    assert (len(pin.packages), pin.packages[Path(wheel).name], [*pin.files]) == (3, wheel_hash, ["server.py"])
    assert machine.call() == "teas"


def test_a_workspace_with_no_lock_is_pinned_with_its_local_dependencies(registry, machine):
    def package(name, *needs):
        return PROJECT.replace('"tea"', f'"{name}"').replace('["leaf"]', repr([*needs])).replace("scripts", "# ")

    publish_leaf(registry, "1.0", "tea")
    sources = '[tool.uv.sources]\npot = {workspace = true}\ncup = {path = "../cup"}'
    files = {
        "my code/pyproject.toml": f'[tool.uv.workspace]\nmembers = ["parts/*"]\n{sources}',
        "my code/parts/tea/pyproject.toml": package("tea", "pot", "cup"),
        "my code/parts/tea/src/tea/__init__.py": "",
        "my code/parts/tea/src/tea/__main__.py": python_server("pot.WORD", "import pot, cup"),
        "my code/parts/pot/pyproject.toml": package("pot", "leaf"),
        "my code/parts/pot/src/pot/__init__.py": "from leaf import WORD",
        "cup/pyproject.toml": package("cup"),
        "cup/src/cup/__init__.py": "",
    }
    write_files(machine.project, files)
    machine.configure("uv run --project 'my code' --package tea -m tea")
    pin = machine.approve().code
    assert pin.packages.keys() - {"python"} == {"leaf==1.0"} and {name for name in files if name.endswith(".py")} < {
        *pin.files
    }
    publish_leaf(registry, "2.0", "coffee")
    shutil.rmtree(machine.cache)
    assert (machine.sync().state, machine.call()) == ("fetched", "tea")


@pytest.mark.parametrize("is_package", [False, True])
def test_a_worktree_shares_an_environment_unless_the_project_is_installed_in_it(registry, machine, is_package):
    publish_leaf(registry, "1.0", "tea")
    manifest = PROJECT if is_package else PROJECT.partition("scripts")[0]
    write_files(machine.project, {"pyproject.toml": manifest, "src/tea/__init__.py": SERVER})
    machine.configure("uv", args=["--directory", "${project}", "run", "tea" if is_package else "src/tea/__init__.py"])
    machine.approve()
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"], ["worktree", "add", "../linked"]):
        git(machine.project, *words)
    machine.project = machine.project.with_name("linked")
    if is_package:
        assert "have not been fetched for this checkout" in machine.refusal()
    assert (machine.sync().state, machine.call()) == ("fetched" if is_package else "ready", "tea")
