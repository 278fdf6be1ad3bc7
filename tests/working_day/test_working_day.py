"""A day's work on five real servers ends the same behind toolvet as without it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, loopback_only


def spend_day(way, folder):
    """Both days are spent at the same path, so that their replies and files can be compared as they are."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    command = loopback_only(["unshare", "-m", sys.executable, "-m", "tests.working_day.day", way, folder])
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith(("GIT_", "XDG_"))}
    env = {name: value for name, value in env.items() if not name.upper().endswith("_PROXY")}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(done.stdout)


@pytest.mark.timeout(600)
def test_a_working_day_is_the_same_behind_toolvet(tmp_path):
    direct, behind = spend_day("direct", tmp_path / "day"), spend_day("toolvet", tmp_path / "day")

    failed = [label for label, reply in direct["replies"].items() if isinstance(reply, dict) and reply["isError"]]
    assert failed == ["a mistake", "commit a secret", "denied"]
    assert [line.split("> ")[-1] for line in direct["history"]] == [
        *("Add the upgrade", "Add the rest", "Add the recipe", "Start")
    ]
    assert all(name in json.dumps(direct["replies"]["graph after a restart"]) for name in ("Ada", "Bob", "Cy"))

    assert "blocked by toolvet policy" in behind["replies"].pop("denied")["content"][0]["text"]
    del direct["replies"]["denied"]
    direct["replies"]["tools of files"][1].remove("move_file")
    for label, reply in direct["replies"].items():
        assert behind["replies"][label] == reply, label
    assert behind == direct
