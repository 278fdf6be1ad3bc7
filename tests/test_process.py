"""No server outlives the command that started it."""

import os
import shlex
import signal
import subprocess

import pytest

from tests.support import TOOLVET, is_alive, scripted_server, toolvet, wait_until

STUBBORN = """
    import os, signal, subprocess, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "1000"])
    with open("pids.new", "w") as file:
        file.write(f"{os.getpid()} {child.pid}")
    os.rename("pids.new", "pids")
    tool(name="hang")(lambda: time.sleep(1000))
    serve()
    time.sleep(1000)
"""


def pids_in(folder):
    wait_until((folder / "pids").exists)
    return [int(word) for word in (folder / "pids").read_text().split()]


def through_a_shell(command):
    return ["sh", "-c", f"{shlex.join(command)}; true"]


def test_a_server_that_ignores_end_of_input_and_sigterm_is_ended_with_its_children(tmp_path):
    assert toolvet("tools", "--", *through_a_shell(scripted_server(tmp_path, STUBBORN)), cwd=tmp_path).code == 0
    wait_until(lambda: not any(map(is_alive, pids_in(tmp_path))), seconds=10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_when_the_command_is_interrupted(tmp_path, number):
    command = [*TOOLVET, "call", "hang", "--", *through_a_shell(scripted_server(tmp_path, STUBBORN))]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
        pids = pids_in(tmp_path)
        running.send_signal(number)
        assert running.stderr.read() == ("" if number == signal.SIGKILL else "interrupted\n")
    wait_until(lambda: not any(map(is_alive, pids)), seconds=10)


def test_a_server_gets_a_minimal_environment_and_its_own_variables(tmp_path):
    server = scripted_server(tmp_path, "import os; tool(name='env')(lambda: dict(os.environ))")
    ours = {"UNRELATED_TOKEN": "fake", "PASSED": "on"}
    seen = toolvet("call", "env", "--env", "PASSED", "--env", "SET=1", "--json", "--", *server, env=ours)
    variables = seen.json["structuredContent"]
    assert (variables["PASSED"], variables["SET"], variables["PATH"]) == ("on", "1", os.environ["PATH"])
    assert "UNRELATED_TOKEN" not in variables


def test_a_container_is_labelled_and_killed_by_that_label(tmp_path):
    """A script replaces the container engine, which the tests do not have."""
    docker = tmp_path / "docker"
    server = shlex.join(scripted_server(tmp_path))
    docker.write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/log\ncase $1 in run) exec {server};; ps) echo c1;; esac\n')
    docker.chmod(0o755)
    assert toolvet("tools", "--", docker, "run", "-i", "image").code == 0
    started, listed, killed = (tmp_path / "log").read_text().splitlines()
    assert listed.endswith(f"label={started.split()[2]}")
    assert (started.split()[3:], killed) == (["-i", "image"], "kill c1")
