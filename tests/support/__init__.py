"""What many tests need: the real command, servers to talk to, and patience."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
TOOLVET = [sys.executable, "-m", "toolvet"]
CASES_SERVER = [sys.executable, str(ROOT / "src/toolvet/demo/cases_server.py")]
NODE = str(ROOT / ".cache/node/bin/node")


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def results(self, check, **wanted):
        """The results of a `--json` report whose check starts so, and that have these members."""
        found = [result for result in self.json["results"] if result["check"].startswith(check)]
        return [result for result in found if wanted.items() <= result.items()]


def toolvet(*words, cwd=None, env=None, input=""):
    """Run the real command. No input may ever give a traceback."""
    done = subprocess.run(
        [*TOOLVET, *map(str, words)], cwd=cwd, env=os.environ | (env or {}), input=input, capture_output=True, text=True
    )
    if "\nTraceback (most recent call last)" in f"\n{done.stderr}":
        pytest.fail(done.stderr)
    return CommandResult(done.returncode, done.stdout, done.stderr)


def scripted_server(folder, source="", name="server.py"):
    """Write a lone stdio server from `scripted.py` and this source, and give its command."""
    path = Path(folder) / name
    path.write_text(Path(__file__).with_name("scripted.py").read_text() + textwrap.dedent(source) + "\nserve()\n")
    return [sys.executable, "-S", str(path)]


def write_config(folder, **sections):
    """JSON is YAML too."""
    path = Path(folder) / "toolvet.yaml"
    path.write_text(json.dumps({"version": 1, **sections}, indent=2))
    return path


def entry(command, **keys):
    """A command as an entry under `servers`."""
    return {"command": command[0], "args": command[1:], **keys}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def loopback_only(command):
    """This command in a network namespace of its own, for other people's programs that listen or call out."""
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    return ["unshare", "-rn", "sh", "-c", script, "sh", *map(str, command)]
