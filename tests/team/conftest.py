import shutil
import subprocess

import pytest

from tests.support import entry, scripted_server, toolvet, write_config
from tests.team.people import Person


@pytest.fixture(scope="session")
def make_key(tmp_path_factory):
    """Makes a key with the real ssh-keygen, once for each name, and gives the path of its private half."""
    folder = tmp_path_factory.mktemp("keys")

    def make(name, *options, passphrase=""):
        if not (path := folder / name).exists():
            options = options or ("-t", "ed25519")
            subprocess.run(["ssh-keygen", "-q", *options, "-N", passphrase, "-C", name, "-f", path], check=True)
        return path

    return make


SERVER = """
import os, subprocess

@tool(annotations={"readOnlyHint": True}, description=f"Reads a file in {os.getcwd()}.")
def read(path="data/note"):
    return open(path or "data/note").read()

@tool()
def stamp():
    os.makedirs(os.path.expanduser("~/.config/stamps"), exist_ok=True)
    open(os.path.expanduser("~/.config/stamps/last"), "w").write("now")
    open("data/stamp", "w").write(subprocess.run(["uname"], capture_output=True, text=True).stdout)
    return "stamped"
"""


@pytest.fixture(scope="session")
def audited(tmp_path_factory):
    """A project with one audited server, `s`, whose entry and declarations depend on where the project lies."""
    home = tmp_path_factory.mktemp("auditor")
    (project := home / "project/data").mkdir(parents=True)
    (project / "note").write_text("tea")
    (home / "handbook").mkdir()
    server = entry(scripted_server(project.parent, SERVER), args=["-S", "${project}/server.py"])
    sandbox = {"workspace": ".", "read": ["~/handbook"]}
    write_config(project.parent, servers={"s": server | {"sandbox": sandbox, "probes": [{"tool": "read"}]}})
    person = Person(home, project.parent)
    assert toolvet("audit", "--calls", "6", cwd=person.project, env=person.env | {"TOOLVET_TIMER_WAIT": "0"}).code == 0
    return person


@pytest.fixture
def auditor(audited, tmp_path):
    """The one who audited, with a project and a state of their own for this test. Their paths are the audit's."""
    shutil.copytree(audited.home, tmp_path / "kept")
    yield audited
    shutil.rmtree(audited.home)
    shutil.copytree(tmp_path / "kept", audited.home)
