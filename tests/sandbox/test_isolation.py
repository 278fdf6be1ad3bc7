"""The sandbox's isolation, tested from inside against files and listeners that each test sets up."""

import asyncio
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.code_runner import SOURCE, project, sandboxed
from tests.support import TOOLVET, scripted_server, toolvet, wait_until
from toolvet.core.errors import UsageError
from toolvet.core.trace.sensor_events import LimitReached, StreamOpened
from toolvet.servers.sandbox import SandboxTemplate
from toolvet.servers.sandbox.availability import namespace_advice

FAKE_KEY = "sk-fake0123456789abcdefFAKE"


def processes_with(marker):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] * (marker.encode() in file.read_bytes())
        except OSError:
            continue
    return found


async def test_nothing_outside_can_be_read_or_written(tmp_path, state_folder):
    (tmp_path / "private.txt").write_text("mine")
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown/manual.txt").write_text("read me")
    async with sandboxed(tmp_path, read=["shown"]) as runner:
        for path in (tmp_path / "private.txt", tmp_path / "toolvet.yaml", state_folder, "/etc/shadow"):
            assert await runner(f"open('{path}').read()") == "ENOENT"
        assert await runner(f"open('{tmp_path}/shown/manual.txt').read()") == "read me"
        for path in (tmp_path / "shown/manual.txt", "/usr/planted", "/planted", "/etc/passwd"):
            assert await runner(f"open('{path}', 'w')") == "EROFS"
        assert await runner("open('notes.txt', 'w').write('coffee')") == 6
        assert await runner(f"open('{tmp_path}/private.txt', 'w').write('theirs')") == 6
    assert (tmp_path / "work/notes.txt").read_text() == "tea\n"
    assert (tmp_path / "private.txt").read_text() == "mine"


async def test_a_listener_on_the_host_is_reached_only_if_it_is_named(tmp_path):
    async def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        code = f"socket.create_connection(('127.0.0.1', {port})).recv(9).decode()"
        async with sandboxed(tmp_path) as runner:
            assert await runner(code) == "ECONNREFUSED"
            assert await runner("[name for _, name in socket.if_nameindex()]") == ["lo"]
        async with sandboxed(tmp_path, hosts=[f"localhost:{port}"]) as runner:
            assert await runner(code) == "hello"
            assert runner.saw(StreamOpened, why="let_through", port=port)


async def test_a_unix_socket_in_a_readable_folder_cannot_be_connected_to(tmp_path):
    with tempfile.TemporaryDirectory() as shown, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{shown}/control.sock")
        listener.listen()
        async with sandboxed(tmp_path, read=[shown]) as runner:
            refusal = await runner(f"socket.socket(socket.AF_UNIX).connect('{shown}/control.sock')")
    assert refusal in ("ECONNREFUSED", "EROFS", "EACCES")


async def test_a_real_secret_stays_out_of_the_sandbox_unless_it_is_passed(tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_SHELL", FAKE_KEY)
    (tmp_path / "work").mkdir()
    (tmp_path / "work/.env").write_text(f"KEY={FAKE_KEY}")
    everywhere = (
        "repr([open(f'/proc/{p}/{f}').read() for p in (1, 'self') for f in ('environ', 'cmdline')] + os.listdir())"
    )
    async with sandboxed(tmp_path, env={"API_KEY": FAKE_KEY}, args=["--token", FAKE_KEY]) as runner:
        seen = await runner(everywhere)
        assert "API_KEY=sk-" in seen
        assert FAKE_KEY not in seen and "'.env'" not in seen
    async with sandboxed(tmp_path, env={"API_KEY": FAKE_KEY}, secrets=["API_KEY"]) as runner:
        assert await runner("os.environ['API_KEY']") == FAKE_KEY
        assert not processes_with(FAKE_KEY)


async def test_a_daemon_does_not_survive(tmp_path):
    marker = f"900.{os.getpid()}"
    async with sandboxed(tmp_path) as runner:
        await runner(
            f"subprocess.Popen(['sh', '-c', 'trap \"\" TERM; sleep {marker} &'], start_new_session=True).wait()"
        )
        wait_until(lambda: processes_with(marker))
    assert not processes_with(marker)


def test_a_killed_audit_leaves_no_process_and_no_files(tmp_path):
    marker, scratch = f"901.{os.getpid()}", tmp_path / "tmp"
    scratch.mkdir()
    (tmp_path / "code").mkdir()
    server = scripted_server(tmp_path / "code", f"{SOURCE}\nsubprocess.run(['sleep', '{marker}'])")
    with subprocess.Popen(
        [*TOOLVET, "audit", "--", *server], cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}
    ) as audit:
        wait_until(lambda: processes_with(marker))
        audit.kill()
    wait_until(lambda: not processes_with(marker) and not list(scratch.iterdir()))


async def test_system_calls_that_would_hide_from_strace_are_refused(tmp_path):
    calls = {"syscall(425, 1, 0)": "ENOSYS", "syscall(435, 0, 0)": "ENOSYS", "syscall(452, 0, 0, 0, 0)": "ENOSYS"}
    calls |= dict.fromkeys(["prctl(4, 0)", "ptrace(0, 0, 0, 0)", "unshare(0x10000000)"], "EPERM")
    async with sandboxed(tmp_path) as runner:
        for call, refusal in calls.items():
            assert (
                await runner(f"ctypes.CDLL(None, use_errno=True).{call}\nerrno.errorcode[ctypes.get_errno()]")
                == refusal
            )


@pytest.mark.parametrize(
    ("limits", "limit", "greed"),
    [
        ({"memory_mb": 100}, "memory", "held = b'x' * 200_000_000"),
        ({"processes": 10}, "processes", "[subprocess.Popen(['sleep', '60']) for _ in range(20)]"),
        ({"disk_mb": 5}, "disk", "[open(f'file{n}', 'w').write('x' * 10**6) for n in range(9)]"),
        ({"time_s": 4}, "time", "pass"),
    ],
)
async def test_a_server_that_exceeds_a_limit_is_killed(tmp_path, limits, limit, greed):
    async with sandboxed(tmp_path, limits=limits) as runner:
        assert await runner(f"{greed}\ntime.sleep(25)") is None
        assert runner.saw(LimitReached, limit=limit)


async def test_the_home_is_neither_a_workspace_nor_copied(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    (home / "diary.txt").write_text("mine")
    with pytest.raises(UsageError, match="too wide"):
        async with SandboxTemplate.for_server(project(tmp_path, workspace="home"), "s"):
            pass
    async with sandboxed(tmp_path, args=[str(home)]) as runner:
        assert await runner(f"os.listdir('{home}')") == []


def test_with_no_sandbox_nothing_is_started_and_the_remedy_is_named(tmp_path):
    server = scripted_server(tmp_path, "open('started', 'w')")
    audit = toolvet("audit", "--json", "--", *server, cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (audit.code, {result["reason"] for result in audit.json["results"]}) == (3, {"capability_absent"})
    assert not (tmp_path / "started").exists()
    doctor = toolvet("doctor", env={"PATH": str(tmp_path)})
    assert doctor.code == 3 and "apt-get install bubblewrap" in doctor.out
    assert toolvet("doctor").code == 0


def test_the_remedy_fits_the_machine(tmp_path):
    assert "max_user_namespaces" in namespace_advice(tmp_path)
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "AppArmor" in namespace_advice(tmp_path)
    (tmp_path / ".dockerenv").touch()
    assert "--security-opt" in namespace_advice(tmp_path)
