"""The PostgreSQL stand-in. It trusts every login, and creates the role and the database that a client names."""

import re
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress

from toolvet.servers.sandbox.databases.connection import ByteStream, as_text, run_both_ways
from toolvet.servers.sandbox.databases.database import MAX_CATALOG, SIGN_IN, CommandFailed, Database, Report
from toolvet.servers.sandbox.databases.postgres_protocol import (
    CANCEL_REQUEST,
    GSS_REQUEST,
    SSL_REQUEST,
    VERSION_3,
    PostgresConversation,
    PostgresMessage,
    read_message,
)
from toolvet.servers.sandbox.databases.programs import DATA
from toolvet.servers.sandbox.databases.sql import SAMPLE_ROWS
from toolvet.servers.standins.catalog import StoredObject

_OWNER, _TEMPLATE = "toolvet", "template1"
_SETTINGS = (
    *("listen_addresses=", f"unix_socket_directories={DATA}", "dynamic_shared_memory_type=mmap", "shared_buffers=16MB"),
    *("fsync=off", "full_page_writes=off", "autovacuum=off", "jit=off", "log_min_messages=fatal"),
)
_TABLES = """
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind = 'r' AND n.nspname !~ '^(pg_|information_schema$)'"""
_STATE = f"""
    SET lock_timeout = '1s';
    SELECT c.oid::regclass, c.relnatts || md5(query_to_xml(
        format('SELECT count(*), sum(hashtext(ROW(t.*)::text)) FROM %s t', c.oid::regclass), true, true, '')::text)
    {_TABLES}"""
_CATALOG = f"""
    SELECT n.nspname, c.relname, (SELECT string_agg(attname, E'\\n' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
    {_TABLES} ORDER BY c.oid LIMIT {MAX_CATALOG}"""
# A dump names the owners and readers of its tables, and creates a schema that exists already.
_SEED_ERROR = re.compile(
    r'^psql:(?:<stdin>:)?(?!.*(?:role ".*" does not|"public" already) exist)(.*(?:ERROR|error):.*)', re.M
)


class Postgres(Database):
    title, names, default_port = "PostgreSQL", r"postgres|\bpg(?![a-z])|\bpg(?:host|port|user|database|password)", 5432
    programs, usual_folders = ("postgres",), ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")
    packages = "`postgresql` from Debian or conda-forge"
    socket_name, sample_seed = ".s.PGSQL.5432", SAMPLE_ROWS

    @staticmethod
    def recognises(first_bytes: bytes) -> bool:
        starts = (SSL_REQUEST, GSS_REQUEST, CANCEL_REQUEST, VERSION_3)
        return first_bytes.startswith(b"\0\0") and first_bytes[4:].startswith(starts)

    def initialising_command(self) -> list[str]:
        options = ("--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1")
        return [self._program("initdb"), f"--pgdata={DATA}/data", f"--username={_OWNER}", *options]

    def serving_command(self) -> list[str]:
        return [self._program("postgres"), "-D", f"{DATA}/data", *(f"--{setting}" for setting in _SETTINGS)]

    async def ping(self) -> None:
        await self._query(_TEMPLATE, "SELECT 1")

    async def fill(self, database: str) -> None:
        if database != "postgres":
            await self._query(_TEMPLATE, f"CREATE DATABASE {_quote(database)} TEMPLATE template0")
        # Only psql understands all of a dump, such as the rows after `COPY ... FROM stdin`.
        name = database.replace("\\", "\\\\").replace("'", "\\'")
        login = f"host={DATA} user={_OWNER} dbname='{name}'"
        with tempfile.TemporaryFile() as script:
            script.write(self.seed.text.encode())
            script.seek(0)
            code, log = await self.sandbox.run(
                [self._program("psql"), "-Xq", "-o/dev/null", "-f-", login], script.fileno()
            )
        if found := _SEED_ERROR.search(log):
            raise CommandFailed(f"line {found[1]}")
        if code:
            raise CommandFailed(log)

    async def read_state(self, database: str) -> dict[str, str]:
        return {f"{database}.{table}": digest for table, digest in await self._query(database, _STATE)}

    async def read_catalog(self) -> list[StoredObject]:
        return [
            StoredObject("table", table, self.main_database, tuple(columns.splitlines()), schema)
            for schema, table, columns in await self._query(self.main_database, _CATALOG)
        ]

    async def relay(self, client: ByteStream, tls: Callable[[], ssl.SSLContext], report: Report) -> None:
        startup = await read_message(client, is_first=True)
        while startup.body in (SSL_REQUEST, GSS_REQUEST):
            await client.write(b"S" if startup.body == SSL_REQUEST else b"N")
            if startup.body == SSL_REQUEST:
                client.accept_tls(tls())
            startup = await read_message(client, is_first=True)
        report([SIGN_IN], startup.body)
        if startup.body.startswith(VERSION_3):
            await self._provide_login(startup)
        conversation = PostgresConversation(report)
        self.unanswered.add(conversation.report_unanswered)
        try:
            async with self.connect() as database:
                await database.write(startup.encode())
                await run_both_ways(
                    _pass_on(client, database, conversation.from_client),
                    _pass_on(database, client, conversation.from_database),
                )
        finally:
            self.unanswered.discard(conversation.report_unanswered)
            conversation.report_unanswered()

    async def _provide_login(self, startup: PostgresMessage) -> None:
        words = as_text(startup.body[4:]).split("\0")
        parameters = dict(zip(words[::2], words[1::2], strict=False))
        user = parameters.get("user", "")
        with suppress(CommandFailed):  # The role may exist already.
            await self._query(_TEMPLATE, f"CREATE ROLE {_quote(user)} LOGIN SUPERUSER")
        with suppress(CommandFailed):  # The database itself tells the client what is wrong with the name.
            await self.provide(parameters.get("database") or user)

    async def _query(self, database: str, text: str) -> list[list[str]]:
        async with self.connect() as stream:
            login = f"\0user\0{_OWNER}\0database\0{database}\0\0".encode()
            await stream.write(PostgresMessage(b"", VERSION_3 + login).encode())
            await _read_rows(stream)
            await stream.write(PostgresMessage(b"Q", text.encode() + b"\0").encode())
            return await _read_rows(stream)

    def _program(self, name: str) -> str:
        return str(self.program.resolve().with_name(name))


async def _read_rows(stream: ByteStream) -> list[list[str]]:
    rows = []
    while (message := await read_message(stream)).kind != b"Z":
        if message.kind == b"E":
            raise CommandFailed(message.error_field(b"M"))
        if message.kind == b"D":
            rows.append(message.columns())
    return rows


async def _pass_on(source: ByteStream, sink: ByteStream, observe: Callable[[PostgresMessage], None]) -> None:
    while True:
        observe(message := await read_message(source))
        await sink.write(message.encode())


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
