"""The real command, with real servers and a real webhook."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.request import urlopen

import jsonschema_rs
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.notify.receiver import receiver
from tests.report.samples import HOSTILE
from tests.support import (
    ROOT,
    TOOLVET,
    entry,
    free_port,
    is_alive,
    is_listening,
    scripted_server,
    toolvet,
    wait_until,
    write_config,
)
from toolvet.contract.watch import HealthHistory

WORKING = '@tool()\ndef search(): return {"results": [1]}\n'
CHANGED = '@tool(description="Now it does more.")\ndef search(): return {"items": [1]}\n'
DEAD = 'sys.exit("no database")'


@pytest.fixture
def hook():
    with receiver() as listening:
        yield listening


def kinds(hook):
    return [body["kind"] for body in hook.bodies]


def configure(folder, hook, source, **server):
    servers = {"cases": entry(scripted_server(folder, source), probes=[{"tool": "search"}], **server)}
    write_config(folder, servers=servers, watch={"failures_before_alert": 1, "webhooks": [hook.url]})


def once(folder, *words, **keys):
    return toolvet("watch", "--once", "--json", *words, cwd=folder, **keys)


@contextmanager
def running(command, folder):
    """Run a command, and kill it afterwards as if it had crashed."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def watching(folder, *words):
    return running([*TOOLVET, "watch", "--interval", "0.1", *words], folder)


def wait_for_checks(folder, health, server="cases", more=4):
    """Wait until `more` further checks have found this health, and every alert is delivered."""
    with HealthHistory(folder / ".toolvet/history.db") as history:
        before = len(history.samples(server))
        wait_until(lambda: sum(each.health == health for each in history.samples(server)[before:]) >= more)
        wait_until(lambda: not history.undelivered())


@contextmanager
def over_http(folder, port, source):
    command = [sys.executable, str(ROOT / "tests/monitor/http_server.py"), str(port), source]
    with running(command, folder):
        wait_until(lambda: is_listening(port))
        yield


def test_a_server_killed_restarted_and_changed_gives_exactly_three_alerts(tmp_path, hook):
    port = free_port()
    server = {"url": f"http://127.0.0.1:{port}/mcp", "probes": [{"tool": "search"}]}
    write_config(tmp_path, servers={"cases": server}, watch={"failures_before_alert": 3, "webhooks": [hook.url]})
    with over_http(tmp_path, port, WORKING):
        assert toolvet("lock", cwd=tmp_path).code == 0
        assert once(tmp_path).code == 0
    with watching(tmp_path):
        wait_for_checks(tmp_path, "down")
    with ExitStack() as outlives_the_watcher, watching(tmp_path):
        wait_for_checks(tmp_path, "down")
        outlives_the_watcher.enter_context(over_http(tmp_path, port, WORKING))
        wait_for_checks(tmp_path, "up")
    with over_http(tmp_path, port, CHANGED):
        with watching(tmp_path):
            wait_for_checks(tmp_path, "up")
        assert once(tmp_path).code == 1
    assert kinds(hook) == ["down", "recovered", "drift"]
    assert {change["check"] for change in hook.bodies[-1]["changes"]} == {"contract.tools", "contract.response"}


def test_with_no_lock_it_watches_health_and_keeps_an_alert_until_it_is_delivered(tmp_path, hook):
    configure(tmp_path, hook, DEAD)
    hook.status = 500
    first = once(tmp_path)
    assert first.code == 1 and "1 alert will be sent by a later run" in first.json["incomplete"][0]
    configure(tmp_path, hook, WORKING)
    hook.status = 200
    second = once(tmp_path)
    assert (second.code, kinds(hook)) == (0, ["down", "recovered"])
    assert "no database" in hook.bodies[0]["text"]
    assert second.json["history"][0].items() >= {"checks": 2, "availability": 0.5}.items()
    jsonschema_rs.validate(json.loads((ROOT / "docs/report.schema.json").read_text()), second.json)
    assert "50%" in toolvet("watch", "--status", cwd=tmp_path).out


def test_refused_credentials_are_their_own_alert(tmp_path, hook):
    with receiver() as gate:
        gate.status = 401
        server = {"url": gate.url, "headers": {"Authorization": "Bearer fake-expired-token"}}
        write_config(tmp_path, servers={"cases": server}, watch={"failures_before_alert": 1, "webhooks": [hook.url]})
        assert (once(tmp_path).code, kinds(hook)) == (3, ["credentials"])


def test_a_probe_that_kills_its_server_is_an_outage_and_no_drift(tmp_path, hook):
    configure(tmp_path, hook, WORKING)
    toolvet("lock", cwd=tmp_path)
    configure(tmp_path, hook, "@tool()\ndef search(): sys.exit(1)")
    once(tmp_path)
    assert kinds(hook) == ["down"]


def test_an_accepted_drift_alerts_nobody(tmp_path, hook):
    configure(tmp_path, hook, WORKING)
    toolvet("lock", cwd=tmp_path)
    scripted_server(tmp_path, CHANGED)
    path = tmp_path / "toolvet.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"accept": [{"check": "contract.*", "reason": "known"}]}))
    ran = once(tmp_path)
    assert ran.results("contract.response", accepted="known") and (ran.code, kinds(hook)) == (0, [])


def test_a_command_gets_alerts_with_no_secret_and_no_control_character(tmp_path):
    source = f"import os\nsys.exit(os.environ['API_KEY'] + {HOSTILE!r})"
    server = entry(scripted_server(tmp_path, source), env={"API_KEY": "${KEY}"})
    command = ["sh", "-c", 'cat > body.json; printf %s "$TOOLVET_MESSAGE" > message.txt']
    write_config(tmp_path, servers={"cases": server}, watch={"failures_before_alert": 1, "command": command})
    once(tmp_path, env={"KEY": "fake-secret-0123456789"})
    message, body = (tmp_path / "message.txt").read_text(), json.loads((tmp_path / "body.json").read_text())
    assert "<!channel>" in message and message.isprintable() and "<" not in body["text"]
    assert not any(b"fake-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_hanging_server_delays_no_other_and_is_stopped_with_the_watcher(tmp_path, hook):
    hang = "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)"
    odd_name, port = 'ca"ses\\ {x="1"}', free_port()
    servers = {
        "stuck": entry(scripted_server(tmp_path, hang, "stuck.py"), timeout_s=600),
        odd_name: entry(scripted_server(tmp_path, DEAD)),
    }
    write_config(tmp_path, servers=servers, watch={"webhooks": [hook.url]})
    with watching(tmp_path, "--listen", f"127.0.0.1:{port}") as watcher:
        wait_for_checks(tmp_path, "down", odd_name)
        with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            families = {each.name: each.samples for each in text_string_to_metric_families(reply.read().decode())}
        pid = wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        watcher.terminate()
        watcher.wait()
    assert [(each.labels, each.value) for each in families["toolvet_watch_up"]] == [({"server": odd_name}, 0)]
    assert kinds(hook) == ["down"] and not is_alive(pid)


def test_a_new_lock_counts_at_once_and_a_damaged_one_ends_nothing(tmp_path, hook):
    configure(tmp_path, hook, WORKING)
    with watching(tmp_path) as watcher:
        wait_for_checks(tmp_path, "up", more=1)
        toolvet("lock", cwd=tmp_path)
        wait_for_checks(tmp_path, "up", more=2)
        (tmp_path / "toolvet.lock").write_text("<<<<<<< ours")
        scripted_server(tmp_path, CHANGED, "next.py")
        (tmp_path / "next.py").replace(tmp_path / "server.py")
        wait_until(lambda: hook.bodies)
        watcher.terminate()
        watcher.wait()
    assert kinds(hook) == ["drift"]


def test_a_health_check_leaves_nothing_behind(tmp_path, hook):
    configure(tmp_path, hook, DEAD)
    assert (once(tmp_path, "--no-history").code, hook.bodies) == (1, [])
    assert not (tmp_path / ".toolvet").exists()


def test_an_unset_webhook_is_named_before_anything_runs(tmp_path):
    write_config(tmp_path, servers={"cases": {"command": "true"}}, watch={"webhooks": ["${NO_SUCH_HOOK}"]})
    ran = once(tmp_path)
    assert ran.code == 2 and "NO_SUCH_HOOK" in ran.err
