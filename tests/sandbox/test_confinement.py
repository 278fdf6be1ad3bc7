import asyncio
from contextlib import asynccontextmanager

from tests.sandbox.inside import Inside, project
from toolvet.config import resolve
from toolvet.servers.client import connect
from toolvet.servers.sandbox import Confinement, confine

KEYS = {"GOOD_KEY": "sk-fake0123456789abcdefGOOD", "OTHER_KEY": "sk-fake0123456789abcdefOTHER"}


@asynccontextmanager
async def confined(folder, refused=None, **limits):
    target = resolve(project(folder, env=KEYS), "s")
    confinement = Confinement(workspace=folder / "work", withheld_values=target.secrets, **{"programs": (), **limits})
    async with connect(target, launcher=confine(confinement, lambda *peer: refused.append(peer))) as session:
        yield Inside(session)


async def test_a_confined_server_works_on_the_real_workspace_and_gets_nothing_else(tmp_path):
    (tmp_path / "work/.git/hooks").mkdir(parents=True)
    (tmp_path / "work/.env").write_text("KEY=fake")
    async with confined(tmp_path, secrets=["GOOD_KEY"]) as inside:
        await inside("open('notes.txt', 'w').write('coffee')")
        assert await inside("open('.git/hooks/pre-commit', 'w')") == "EROFS"
        assert await inside("open('../code/server.py', 'w')") == "EROFS"
        assert await inside("open('../toolvet.yaml')") == "ENOENT"
        assert await inside("open('.env').read()") == ""
        assert await inside("[name for name in os.environ if name.endswith('_KEY')]") == ["GOOD_KEY"]
    assert (tmp_path / "work/notes.txt").read_text() == "coffee"


async def test_a_confined_server_starts_only_the_programs_that_were_approved(tmp_path):
    async with confined(tmp_path) as inside:
        assert await inside("os.fork()") == "EPERM"
        assert await inside("os.execv('/bin/sh', ['sh'])") == "ENOENT"
    async with confined(tmp_path, programs=["/bin/cat"]) as inside:
        assert await inside("subprocess.check_output(['cat', 'notes.txt'], text=True)") == "tea\n"
        assert await inside("subprocess.run(['/bin/rm', 'notes.txt'])") == "ENOENT"


async def test_a_confined_server_reaches_only_the_hosts_that_were_approved(tmp_path):
    async def echo(reader, writer):
        writer.write(await reader.read(4))
        writer.close()

    refused = []
    async with await asyncio.start_server(echo, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        talk = "peer = socket.create_connection(('{}', {}))\npeer.send(b'ping')\npeer.recv(4).decode()"
        async with confined(tmp_path, refused, hosts=[f"localhost:{port}"]) as inside:
            assert await inside(talk.format("localhost", port)) == "ping"
            assert await inside(talk.format("drop.invalid", port)) in ("", "ECONNRESET", "EPIPE")
    assert refused == [("drop.invalid", port)]


async def test_a_program_is_reached_through_each_link_on_the_way_to_it(tmp_path):
    (tmp_path / "shell").symlink_to("/bin/sh")
    async with confined(tmp_path, programs=[str(tmp_path / "shell")]) as inside:
        assert await inside(f"subprocess.run(['{tmp_path}/shell', '-c', 'exit 7']).returncode") == 7
