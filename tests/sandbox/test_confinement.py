import asyncio
import os
import shutil
import socket
from ipaddress import ip_address
from pathlib import Path

import pytest

from tests.sandbox.code_runner import confined
from toolvet.servers.sandbox.confined.refusal import Refusal


async def test_a_confined_server_works_on_the_real_workspace_and_gets_nothing_else(tmp_path):
    (tmp_path / "work/.git/hooks").mkdir(parents=True)
    (tmp_path / "work/.env").write_text("KEY=fake")
    async with confined(tmp_path, secrets=["GOOD_KEY"]) as runner:
        await runner("open('notes.txt', 'w').write('coffee')")
        assert await runner("open('.git/hooks/pre-commit', 'w')") == "EROFS"
        assert await runner("open('../code/server.py', 'w')") == "EROFS"
        assert await runner("open('../toolvet.yaml')") == "ENOENT"
        assert await runner("open('.env').read()") == "EACCES"
        assert await runner("[name for name in os.environ if name.endswith('_KEY')]") == ["GOOD_KEY"]
    assert (tmp_path / "work/notes.txt").read_text() == "coffee"


async def test_a_confined_server_starts_only_the_programs_that_were_approved(tmp_path):
    (tmp_path / "work").mkdir()
    shutil.copy("/bin/true", tmp_path / "work/tool")
    async with confined(tmp_path) as runner:
        assert await runner("subprocess.run(['./tool'])") == "ENOENT"
        assert await runner("os.execv('/bin/sh', ['sh'])") == "ENOENT"
    async with confined(tmp_path, programs=["/bin/cat"]) as runner:
        assert await runner("subprocess.check_output(['cat', 'notes.txt'], text=True)") == "tea\n"
        assert await runner("subprocess.run(['/bin/rm', 'notes.txt'])") == "ENOENT"


async def test_a_confined_server_reaches_only_the_hosts_that_were_approved(tmp_path):
    async def echo(reader, writer):
        writer.write(await reader.read(4))
        writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        talk = "peer = socket.create_connection(('{}', {}))\npeer.send(b'ping')\npeer.recv(4).decode()"
        async with confined(tmp_path, hosts=[f"localhost:{port}"]) as runner:
            assert await runner(talk.format("localhost", port)) == "ping"
            assert await runner(talk.format("drop.invalid", port)) in ("", "ECONNRESET", "EPIPE")
    assert runner.refused == [Refusal("connection", f"drop.invalid:{port}")]


async def test_a_program_is_reached_through_each_link_on_the_way_to_it(tmp_path):
    (tmp_path / "shell").symlink_to("/bin/sh")
    async with confined(tmp_path, programs=[str(tmp_path / "shell")]) as runner:
        assert await runner(f"subprocess.run(['{tmp_path}/shell', '-c', 'exit 7']).returncode") == 7


async def test_a_program_that_is_a_link_in_a_system_folder_finds_the_files_beside_its_target(tmp_path):
    async with confined(tmp_path, programs=["/usr/bin/awk"]) as runner:
        assert await runner("os.path.realpath('/usr/bin/awk')") == os.path.realpath("/usr/bin/awk") != "/usr/bin/awk"
        assert await runner("subprocess.check_output(['awk', 'BEGIN { print 6 * 7 }'], text=True)") == "42\n"


async def test_each_refusal_is_reported_and_no_ordinary_error_is(tmp_path, home):
    (tmp_path / "work/.vscode").mkdir(parents=True)
    for name in ("work/.env", "work/.vscode/tasks.json", "outside.txt", "home/diary.txt"):
        (tmp_path / name).write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        attempts = {
            "open('.env')": ("hidden", tmp_path / "work/.env"),
            "open('../outside.txt')": ("read", tmp_path / "outside.txt"),
            "open(os.path.expanduser('~/diary.txt'))": ("read", home / "diary.txt"),
            "open('../code/new.txt', 'w')": ("write", tmp_path / "code/new.txt"),
            "open('.vscode/tasks.json', 'w')": ("protected", tmp_path / "work/.vscode/tasks.json"),
            "os.rename('notes.txt', '.env')": ("hidden", tmp_path / "work/.env"),
            "subprocess.run(['rm', 'notes.txt'])": ("program", "/usr/bin/rm"),
            "os.system('rm notes.txt')": ("program", "/usr/bin/rm"),
            f"socket.create_connection(('127.0.0.1', {port}))": ("connection", f"localhost:{port}"),
            "socket.create_connection(('db.invalid', 5432), 5)": ("connection", "db.invalid:5432"),
            "open('absent.txt')": None,
            "open('absent/file.txt', 'w')": None,
            "os.makedirs(os.path.expanduser('~/.cache/app'))": None,
            "subprocess.run(['no-such-program'])": None,
            "socket.create_connection((own := socket.create_server(('127.0.0.1', 0))).getsockname())": None,
        }
        (home / ".cache").mkdir()
        async with confined(tmp_path, programs=["/bin/sh"]) as runner:
            for code, expected in attempts.items():
                runner.refused.clear()
                await runner(code)
                assert runner.refused[:1] == ([Refusal(expected[0], str(expected[1]))] if expected else []), code


async def test_the_supervisor_leaves_threads_signals_and_job_control_alone(tmp_path):
    busy = (
        "from concurrent.futures import ThreadPoolExecutor\nimport signal\n"
        "child = subprocess.Popen(['sleep', '0.2'])\nchild.send_signal(signal.SIGSTOP)\n"
        "stopped = os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])\nchild.send_signal(signal.SIGCONT)\n"
        "read = lambda _: subprocess.check_output('cat notes.txt | cat', shell=True, text=True)\n"
        "[stopped, child.wait(), list({*ThreadPoolExecutor(8).map(read, range(40))})]"
    )
    async with confined(tmp_path, programs=["/bin/sh", "/bin/cat", "/bin/sleep"]) as runner:
        assert await runner(busy) == [True, 0, ["tea\n"]]
        assert runner.refused == []


def save_by_rename(file):
    (new := file.with_name("new")).write_text("changed")
    new.replace(file)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (save_by_rename, ".env"),
        (save_by_rename, "deep/.npmrc"),
        (save_by_rename, "policy.lock"),
        (lambda file: (save_by_rename(file), save_by_rename(file)), ".env"),
        (lambda file: (file.rename(file.with_name("backup")), file.touch()), ".env"),
        (Path.touch, ".env.local"),
        (Path.touch, "later.lock"),
    ],
)
async def test_a_protected_file_that_is_replaced_or_new_is_noticed(tmp_path, change, name):
    (work := tmp_path / "work").joinpath("deep").mkdir(parents=True)
    for existing in (".env", "deep/.npmrc", "policy.lock"):
        (work / existing).write_text("fake")
    async with confined(tmp_path, protected=[work / "policy.lock", work / "later.lock"]) as runner:
        (work / ".env").write_text("written in place")
        save_by_rename(work / "notes.txt")
        assert runner.launcher.find_unprotected() is None
        change(work / name)
        assert runner.launcher.find_unprotected() == work / name


async def test_a_host_that_a_pattern_allows_looks_private_if_it_is(tmp_path, monkeypatch):
    real = {"wiki.corp.test": "10.0.0.7", "www.corp.test": "44.128.9.9", "named.test": "10.0.0.8"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *_, **__: [(2, 1, 6, "", (real[name], 0))])
    async with confined(tmp_path, hosts=["*.corp.test", "named.test"]) as runner:
        given = [await runner(f"socket.gethostbyname('{name}')") for name in (*real, "unapproved.test")]
    assert [ip_address(address).is_global for address in given] == [False, True, True, True]


@pytest.mark.parametrize("writes_beside_code", [False, True])
async def test_packages_that_are_linked_beside_the_code_are_found(tmp_path, writes_beside_code):
    (tmp_path / "store/tea").mkdir(parents=True)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/node_modules").symlink_to("../store")
    async with confined(tmp_path, own_data=[tmp_path / "code/log"] * writes_beside_code) as runner:
        assert await runner("os.listdir('../code/node_modules')") == ["tea"]
