"""One function decides how a server runs, and every way of reaching a server agrees with it."""

import ast
from pathlib import Path

import pytest

from tests.support import ROOT, TOOLVET, entry, scripted_server, toolvet, write_config
from toolvet import Project
from toolvet.config import Config, ServerConfig
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.opening import ApprovedAccess, OpenOptions, Purpose
from toolvet.servers.opening.modes import choose_mode

URL = "http://127.0.0.1:1/mcp"
CONFIG = Config(
    folder=Path("/project"),
    servers={
        "plain": ServerConfig(command="server"),
        "keyed": ServerConfig(command="server", sandbox=SandboxSettings()),
        "remote": ServerConfig(url=URL),
        "keyed_remote": ServerConfig(url=URL, sandbox=SandboxSettings()),
    },
)
APPROVED = ApprovedAccess(package="server", needs=ResourceNeeds())
WRITER = """
@tool()
def save(path):
    with open(path, "w") as file:
        file.write("saved")
    return "saved"
"""
ALLOW_ALL = {"rules": [{"id": "all", "effect": "allow", "tools": ["s/*"]}]}


def modes(purpose, names=CONFIG.servers, **options):
    return " ".join(choose_mode(CONFIG, name, purpose, OpenOptions(**options)) for name in names)


@pytest.mark.parametrize("purpose", [Purpose.INSPECT, Purpose.CHECK, Purpose.TRIAL])
def test_a_sandbox_key_decides_for_a_local_server(purpose):
    assert modes(purpose) == "bare observed bare bare"


def test_invented_calls_are_never_made_outside_the_sandbox():
    assert modes(Purpose.AUDIT, sandbox=False) == "observed observed bare bare"
    assert modes(Purpose.EXPLORE, ["plain", "keyed"], sandbox=False) == "observed observed"
    with pytest.raises(IncompleteError, match="only in the sandbox"):
        modes(Purpose.EXPLORE, ["keyed_remote"])


def test_real_work_is_never_done_on_a_copy():
    assert modes(Purpose.SERVE, sandbox=True) == "bare bare bare bare"
    assert modes(Purpose.SERVE, approved=APPROVED) == "confined confined bare bare"
    unconfined = ApprovedAccess(package="server", needs=ResourceNeeds(), unconfined=True)
    assert modes(Purpose.SERVE, approved=unconfined) == "bare bare bare bare"


def test_the_users_flag_overrides_the_key_and_a_recording_overrides_all():
    assert modes(Purpose.INSPECT, sandbox=False) == "bare bare bare bare"
    assert modes(Purpose.INSPECT, ["plain"], sandbox=True) == "observed"
    with pytest.raises(UsageError, match="reached at a URL"):
        modes(Purpose.INSPECT, ["remote"], sandbox=True)
    assert {modes(purpose, ["keyed", "only_recorded"], replay=list) for purpose in Purpose} == {"replayed replayed"}


@pytest.fixture
def writer(tmp_path):
    """A project whose one server has a `sandbox` key, and a workspace that is the user's real folder."""
    (tmp_path / "data").mkdir()
    server = entry(scripted_server(tmp_path, WRITER), sandbox={"workspace": "data"})
    return write_config(tmp_path, servers={"s": server}, policy=ALLOW_ALL)


@pytest.mark.parametrize("how", [{}, {"policy": True}, {"policy": True, "transport": "http"}])
def test_connect_stays_in_the_sandbox_under_a_policy(writer, how):
    real_file = writer.parent / "data/note.txt"
    with Project(writer).connect(**how) as server:
        reply = server.call("save", path=str(real_file))
    assert (reply.text, reply.effects, real_file.exists()) == ("saved", {"write"}, False)


def test_the_policy_still_decides_in_the_sandbox(tmp_path):
    server = entry(scripted_server(tmp_path, WRITER), sandbox={})
    rule = {"id": "inside", "effect": "allow", "tools": ["s/save"], "when": 'args.path == "a.txt"'}
    with Project(write_config(tmp_path, servers={"s": server}, policy={"rules": [rule]})).connect(policy=True) as s:
        s.call("save", path="a.txt").assert_effects("write")
        refused = s.call("save", path="b.txt")
    assert refused.is_error and refused.effects == set()


def test_the_proxy_and_sandbox_false_write_to_the_real_folder(writer):
    first, second = writer.parent / "data/first.txt", writer.parent / "data/second.txt"
    assert toolvet("call", "save", "--arg", f"path={first}", "--", *TOOLVET, "proxy", "-c", writer).code == 0
    with Project(writer).connect(policy=True, sandbox=False) as server:
        server.call("save", path=str(second))
    assert first.read_text() == second.read_text() == "saved"


@pytest.mark.parametrize("words", [["check", "--no-lock", "--auth"], ["login", "--no-browser"]])
def test_an_http_server_with_a_sandbox_key_is_never_started_bare(tmp_path, words):
    (tmp_path / "data").mkdir()
    source = f"open({str(tmp_path / 'data/started')!r}, 'w').close()\nsys.exit('it stops here')"
    server = entry([*scripted_server(tmp_path, source), "${port}"], url="http://127.0.0.1:${port}/mcp")
    write_config(tmp_path, servers={"s": server | {"transport": "http", "sandbox": {"workspace": "data"}}})
    ran = toolvet(*words, cwd=tmp_path)
    assert "it stops here" in ran.out + ran.err
    assert not (tmp_path / "data/started").exists()


STARTERS = {
    "make_endpoint",
    "StdioEndpoint",
    "RemoteEndpoint",
    "Sandbox",
    "SandboxTemplate",
    "ConfinedLauncher",
    "connect",
}
OTHER_USES = {
    "scenario/trial/command_agent.py": {"ConfinedLauncher"},  # The agent, which is no server.
    "scenario/trial/servers.py": {"connect"},  # To an endpoint of a server that is already open.
    "scenario/trial/shared_server.py": {"StdioEndpoint"},  # Only to ask whether an open server is one.
    "audit/file_use.py": {"SandboxTemplate"},  # Only as the type of a parameter.
    "audit/execution/client_answers.py": {"Sandbox"},  # Likewise.
    "api/server.py": {"connect"},  # To our own proxy.
    "agents/servers.py": {"connect"},  # An agent, to the trial's proxy.
}


def test_nothing_but_open_server_can_start_a_server():
    source, found = ROOT / "src/toolvet", {}
    for path in source.rglob("*.py"):
        if not path.is_relative_to(source / "servers"):
            nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
            names = {name.name for node in nodes if node.module.startswith("toolvet.servers") for name in node.names}
            if names & STARTERS:
                found[str(path.relative_to(source))] = names & STARTERS
    assert found == OTHER_USES
