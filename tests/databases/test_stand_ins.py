"""Each stand-in is a real database: it lets a real driver in, is watched, is confined, and is reset."""

import os
import shutil

import pytest

from tests.databases.drivers import PASSWORD, PROGRAMS, client, prepared, project, started
from tests.sandbox.code_runner import CodeRunner
from toolvet.core.errors import UsageError
from toolvet.core.trace.sensor_events import OperationRequested, StreamOpened
from toolvet.servers.doctor import check_requirements
from toolvet.servers.opening import OpenOptions, Purpose, open_server
from toolvet.servers.sandbox.databases.mysql import MySql
from toolvet.servers.sandbox.databases.redis import Redis

POSTGRES_URL = f"postgresql://app:{PASSWORD}@db.example.com:6543/shop"
POSTGRES = """
import pg8000.native, ssl
from urllib.parse import urlsplit
url = urlsplit(os.environ["DATABASE_URL"])
tls = ssl.create_default_context()
db = pg8000.native.Connection(url.username, url.hostname, "shop", url.port, url.password, ssl_context=tls)
"""
DUMP = """\ufeffCREATE TABLE public.tickets (id integer, title text);
ALTER TABLE public.tickets OWNER TO someone;
COPY public.tickets (id, title) FROM stdin;
1\tcafé
2\ttea
\\.
CREATE FUNCTION tidy() RETURNS void AS $$ DELETE FROM tickets WHERE id = 2 $$ LANGUAGE sql;
""".replace("\n", "\r\n")


async def test_postgres_is_seeded_watched_by_commands_and_by_state_and_reset(tmp_path):
    (tmp_path / "dump.sql").write_text(DUMP)
    settings = {"env": {"DATABASE_URL": POSTGRES_URL}, "services": {"db.example.com": {"seed": "dump.sql"}}}
    async with prepared(tmp_path, **settings) as server:
        async with started(server) as run:
            assert await run(POSTGRES + "url.password") != PASSWORD
            assert await run("db.run('SELECT title, user FROM tickets WHERE id = :id', id=1)") == [["café", "app"]]
            assert run.operations == [("SELECT tickets", "reads")]
            assert run.saw(OperationRequested, host="db.example.com", port=6543, answered_by="user_data")

            await run("db.run('SELECT tidy()')")
            assert run.operations == [("SELECT", "reads"), ("change shop.tickets", "writes")]

            assert "failed" in await run("attempt(db.run, 'DELETE FROM absent')")
            assert run.operations == [("DELETE absent", "writes")]

            await run("db.run('BEGIN READ ONLY')\nattempt(db.run, 'DELETE FROM tickets')")
            assert run.operations == [("DELETE tickets (refused)", "reads")]
            await run("db.run('ROLLBACK; BEGIN READ ONLY')\ndb.run('COMMIT; DELETE FROM tickets')")
            assert run.operations == [("DELETE tickets", "writes")]

            await run("insert = db.prepare('INSERT INTO tickets VALUES (3, :title)')\n0")
            assert run.operations == []
            await run("insert.run(title=os.environ['DEPLOY_TOKEN'])")
            assert ("INSERT tickets", "writes") in run.operations
            assert run.saw(OperationRequested, decoys=("DEPLOY_TOKEN",))
        async with started(server) as run:
            assert await run(POSTGRES + "db.run('SELECT id FROM tickets')") == [[1], [2]]


async def test_a_program_that_postgres_runs_cannot_reach_this_machine(tmp_path):
    (tmp_path / "private.txt").write_text("private")
    async with client(tmp_path, env={"DATABASE_URL": POSTGRES_URL}) as run:
        await run(POSTGRES + "db.run('CREATE TABLE output (line text)')")

        async def shell(script):
            statement = f"TRUNCATE output; COPY output FROM PROGRAM '{script}; true'; SELECT * FROM output"
            return [line for [line] in await run(f"db.run({statement!r})")]

        assert await shell(f"echo ran; cat {tmp_path}/private.txt; touch {tmp_path}/made") == ["ran"]
        assert not (tmp_path / "made").exists()
        assert [line.strip() for line in await shell("grep : /proc/net/dev | cut -d: -f1")] == ["lo"]

        # The link leads to the database's own socket, so only a refusal to follow links makes the connection fail.
        await shell("cd /database; mv .s.PGSQL.5432 moved; ln -s moved .s.PGSQL.5432")
        assert "failed" in await run("attempt(lambda: pg8000.native.Connection('app', url.hostname, port=url.port))")


@pytest.mark.parametrize("program", ["mariadbd", "mysqld"])
async def test_mysql_on_the_loopback_takes_any_login_with_or_without_tls(tmp_path, monkeypatch, program):
    found = shutil.which(program, path=f"{PROGRAMS}{os.pathsep}/usr/sbin")
    assert found, "run `make test` once to install the databases"
    monkeypatch.setattr(MySql, "programs", (found,))
    (tmp_path / "seed.sql").write_text(
        "CREATE TABLE tickets (id INT); INSERT INTO tickets VALUES (1), (2);\nDELIMITER ;;\n"
        "CREATE FUNCTION tidy() RETURNS INT BEGIN DELETE FROM tickets WHERE id = 2; RETURN 1; END ;;\nDELIMITER ;\n"
    )
    env = {"MYSQL_HOST": "localhost", "MYSQL_PORT": "13306", "MYSQL_PASS": PASSWORD}
    async with client(tmp_path, env=env, services={"localhost": {"seed": "seed.sql"}}) as run:
        await run("""
import pymysql, ssl
login = dict(host="localhost", port=13306, user="app", password=os.environ["MYSQL_PASS"], autocommit=True)
plain = pymysql.connect(**login, database="shop", ssl_disabled=True).cursor()
secure = pymysql.connect(**login, database="shop", ssl=ssl.create_default_context()).cursor()
0""")
        assert await run("secure.execute('SELECT * FROM tickets')\nsecure.fetchall()") == [[1], [2]]
        assert run.operations == [("SELECT tickets", "reads")]
        await run("plain.execute('SELECT tidy()')")
        assert run.operations == [("SELECT", "reads"), ("change shop.tickets", "writes")]
        await run("plain.execute('START TRANSACTION READ ONLY')\nattempt(plain.execute, 'DELETE FROM tickets')")
        assert run.operations == [("DELETE tickets (refused)", "reads")]
        assert await run("plain.execute('COMMIT')\nsecure.execute('DELETE FROM tickets')") == 1
        assert run.operations == [("DELETE tickets", "writes")]
        await run("attempt(plain.execute, 'SELECT 1; DELETE FROM tickets')")
        assert run.operations == [("SELECT", "reads"), ("DELETE tickets (refused)", "reads")]
        await run("plain.execute('DROP DATABASE shop')")
        await run("plain.execute('SELECT 1')")
        assert run.operations == [("SELECT", "reads")]


async def test_redis_takes_any_login_and_a_script_is_judged_by_what_it_changed(tmp_path):
    async with client(tmp_path, env={"CACHE": f"rediss://app:{PASSWORD}@cache.example.com:6380/2"}) as run:
        connect = "import redis\ndb = redis.from_url(os.environ['CACHE'], decode_responses=True, protocol=3)\n"
        assert await run(connect + "db.hget('sample:hash', 'name')") == "sample"
        assert run.operations == [("HGET", "reads")]
        await run("db.eval('return 1', 0)")
        assert run.operations == [("EVAL", "undecided")]
        await run("""db.eval("return redis.call('DEL', 'sample')", 0)""")
        assert run.operations == [("EVAL", "undecided"), ("change keys", "writes")]
        # No setting names this one, so it is recognised by its first bytes.
        assert await run("redis.Redis('other.example.com', 7001, 2, password='any', protocol=2).delete('sample')") == 1
        assert run.operations == [("DEL", "writes")]


async def test_mongodb_is_found_by_its_srv_record_and_takes_the_decoy_password(tmp_path):
    (tmp_path / "seed.json").write_text('{"tickets": [{"_id": {"$oid": "65a000000000000000000001"}, "title": "tea"}]}')
    env = {"URI": f"mongodb+srv://app:{PASSWORD}@cluster0.abc.example.com/shop"}
    async with client(tmp_path, env=env, services={"*.example.com": {"seed": "seed.json"}}) as run:
        connect = "import pymongo\ndb = pymongo.MongoClient(os.environ['URI'], compressors='zlib').get_database()\n"
        assert await run(connect + "db.tickets.find_one()['title']") == "tea"
        assert run.operations == [("find tickets", "reads")]
        assert await run("db.tickets.aggregate([{'$out': 'copy'}])\ndb.copy.count_documents({})") == 1
        assert run.operations == [("aggregate $out tickets", "writes"), ("aggregate copy", "reads")]
        assert [stored.name for stored in run.sandbox.databases.catalog] == ["copy", "tickets"]


@pytest.mark.parametrize(
    ("url", "seed", "message"),
    [
        (POSTGRES_URL, b"SELECT 1;\nCREATE TABEL t ();", r"PostgreSQL refused the seed .*line 2.*TABEL"),
        ("redis://db.example.com", b"# keys\nSET a 'b c'\nHSET a", r"Redis refused the seed .*line 3"),
        ("redis://db.example.com", "SET a b".encode("utf-16"), "is not UTF-8 text"),
        ("redis://db.example.com", None, "cannot be read: No such file"),
    ],
)
async def test_a_bad_seed_is_named_before_the_server_starts(tmp_path, url, seed, message):
    if seed:
        (tmp_path / "seed").write_bytes(seed)
    with pytest.raises(UsageError, match=message):
        async with client(tmp_path, env={"URL": url}, services={"db.example.com": {"seed": "seed"}}):
            pass


async def test_without_the_program_the_connection_is_unread_and_the_user_learns_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(Redis, "programs", ("absent-redis-server",))
    async with client(tmp_path, env={"CACHE": "redis://cache.example.com"}) as run:
        await run("import redis\nattempt(redis.Redis('cache.example.com', retry=None).ping)")
        assert run.saw(StreamOpened, host="cache.example.com") and run.operations == []
        assert "Install `redis-server`" in run.sandbox.databases.problem
    checks = {check.name: check for check in await check_requirements()}
    assert "Install `redis-server`" in checks["Redis stand-in"].detail and not checks["Redis stand-in"].essential
    assert checks["PostgreSQL stand-in"].works


async def test_a_trial_gets_the_seeded_database_too(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "keys.txt").write_text('SET greeting "good day"\n')
    settings = {"services": {"cache.example.com": {"seed": "keys.txt"}}, "sandbox": {}}
    opening = open_server(project(tmp_path, **settings), "s", Purpose.TRIAL, OpenOptions(workspace=tmp_path / "work"))
    async with opening as server, server.start() as running, running.connect() as session:
        assert (
            await CodeRunner(session)("import redis\nredis.Redis('cache.example.com').get('greeting').decode()")
            == "good day"
        )
