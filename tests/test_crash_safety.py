"""Commands survive a full disk, `kill -9` at any moment, and other commands that run at the same time."""

import json
import random
import shlex
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from tests.policy import bank
from tests.proxy.harness import call, initialize, notification
from tests.scenario import project as scenarios
from tests.support import CASES_SERVER, TOOLVET, entry, toolvet, wait_until, write_config
from toolvet.contract.lock_file import read_lock

RUN = shlex.join(TOOLVET)
FILL = "cat /dev/zero > small/filler 2>/dev/null"


def on_small_disk(folder, script):
    """Run a script in its own mount namespace, where the folder `small` is a file system of 4 MiB."""
    (folder / "small").mkdir()
    words = ["unshare", "-rm", "sh", "-c", f"mount -t tmpfs -o size=4m none small && {script}"]
    return subprocess.Popen(words, cwd=folder, stdin=-1, stdout=-1, stderr=-1, text=True, bufsize=1)


@pytest.mark.parametrize("command", ["lock", "audit", "run", "watch --once", "check --html small/report.html"])
def test_on_a_full_disk_a_command_says_so_and_the_lock_stays_whole(tmp_path, command):
    in_memory = {"servers": {"cases": scenarios.CASES | {"env": {"CASES_DB": ":memory:"}}}}
    scenarios.write(tmp_path, scenarios.script(scenarios.GET), in_memory)
    toolvet("lock", cwd=tmp_path)
    (lock := tmp_path / "toolvet.lock").write_text(lock.read_text().replace("Read one case", "Read a case"))
    script = f"cp toolvet.* small/; {FILL}; {RUN} {command} -c small/toolvet.yaml >&2; echo $?"
    script += "; cmp toolvet.lock small/toolvet.lock"
    out, err = on_small_disk(tmp_path, script).communicate()
    assert out in ("2\n", "3\n") and "Traceback" not in err, err
    assert "No space left" in err or "full" in err


@pytest.mark.parametrize("full", ["--trace small/trace.jsonl", "state"])
def test_on_a_full_disk_enforcement_fails_closed(tmp_path, full):
    bank.write(tmp_path, bank.ALLOW)
    command = f"TOOLVET_STATE_DIR=small {RUN} proxy" if full == "state" else f"{RUN} proxy {full}"
    with on_small_disk(
        tmp_path, f"exec 3<&0; {command} <&3 & until [ -e go ]; do sleep 0.1; done; {FILL}; touch filled; wait"
    ) as proxy:

        def ask(message):
            print(json.dumps(message), file=proxy.stdin)
            return json.loads(proxy.stdout.readline())

        ask(initialize())
        print(json.dumps(notification("notifications/initialized")), file=proxy.stdin)
        assert "structuredContent" in ask(call("pay", to="ann"))["result"]
        (tmp_path / "go").touch()
        wait_until((tmp_path / "filled").exists)
        replies = [ask(call("pay", to="bo" * 5000)) for _ in range(3)]
        _, err = proxy.communicate()
    assert all("error" in reply or reply["result"].get("isError") for reply in replies)
    assert len(bank.ledger(tmp_path)) == 1 and "Traceback" not in err, err


@pytest.mark.parametrize(
    ("command", "stored"),
    [
        (["watch", "--interval", "0.01"], ".toolvet/history.db"),
        (["audit"], ".toolvet/dossiers/*/trace.jsonl"),
        (["run", "--trials", "50"], ".toolvet/runs/*/trials/*.jsonl"),
        (["lock"], "toolvet.lock"),
    ],
    ids=["watch", "audit", "run", "lock"],
)
def test_stored_files_still_open_after_a_command_is_killed(tmp_path, command, stored):
    scenarios.write(tmp_path, scenarios.script(scenarios.GET))
    moments = random.Random(command[0])
    for _ in range(4):
        with subprocess.Popen([*TOOLVET, *command], cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
            wait_until(lambda: any(tmp_path.glob(stored)))  # On a slow machine, an early kill leaves nothing to check.
            time.sleep(moments.uniform(0.2, 1.5))
            process.kill()
    files = sorted(tmp_path.glob(stored))[:3]
    assert files
    for path in files:
        if command[0] == "watch":
            with closing(sqlite3.connect(path)) as database:
                assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        elif command[0] == "lock":
            assert read_lock(path).servers["cases"].tools
        else:
            assert toolvet("trace", "verify", path).code in (0, 3)
        if command[0] == "run":
            assert toolvet("review", "--run", path.parents[1], cwd=tmp_path).code == 0
    assert toolvet("dossier", "list", cwd=tmp_path).code == toolvet("watch", "--once", cwd=tmp_path).code == 0


def test_concurrent_commands_keep_each_others_results(tmp_path):
    write_config(tmp_path, servers={name: entry(CASES_SERVER, env={"CASES_DB": f"{name}.db"}) for name in "abcd"})
    commands = [*(["lock", name] for name in "abcd"), *[["audit", "a", "--calls", "4"]] * 2]
    processes = [subprocess.Popen([*TOOLVET, *words], cwd=tmp_path, stdout=subprocess.DEVNULL) for words in commands]
    assert [process.wait() for process in processes][:4] == [0] * 4
    assert json.loads((tmp_path / "toolvet.lock").read_text())["servers"].keys() == set("abcd")
    assert len(toolvet("dossier", "list", "--json", cwd=tmp_path).json["dossiers"]) == 2
