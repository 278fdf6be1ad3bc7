"""The MySQL stand-in, which is MariaDB or MySQL. It checks no login, and creates the database that a client names."""

import re
import shutil
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from toolvet.servers.sandbox.databases import mysql_protocol as protocol
from toolvet.servers.sandbox.databases.connection import ByteStream, as_text, run_both_ways
from toolvet.servers.sandbox.databases.database import MAX_CATALOG, SIGN_IN, CommandFailed, Database, Report
from toolvet.servers.sandbox.databases.mysql_protocol import MySqlConversation, Packet, read_packet
from toolvet.servers.sandbox.databases.programs import DATA
from toolvet.servers.sandbox.databases.sql import SAMPLE_ROWS
from toolvet.servers.standins.catalog import StoredObject

_OPTIONS = (
    *("--no-defaults", f"--datadir={DATA}/data", f"--tmpdir={DATA}", "--innodb-use-native-aio=0", "--skip-log-bin"),
    *("--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0"),
    *("--character-set-server=utf8mb4", "--max-allowed-packet=128M"),
)
_MARIADB_OPTIONS = ("--innodb-log-file-size=8M", "--debug-no-sync")
_MYSQL_OPTIONS = ("--innodb-redo-log-capacity=8M", "--loose-mysqlx=0", "--tls-version=", "--secure-file-priv=NULL")
_SYSTEM_DATABASES = ("information_schema", "mysql", "performance_schema", "sys")
_CAPABILITIES = protocol.MODERN_LOGIN | protocol.MULTIPLE_STATEMENTS
_LOGIN = struct.pack("<IIB23x", _CAPABILITIES, 2**27, protocol.UTF8) + b"root\0\0caching_sha2_password\0"
_INSTALLER = "mariadb-install-db"
_MORE_RESULTS = 8
_FAST_AUTHENTICATION = protocol.MORE_DATA + b"\x03"
_ANY_PASSWORD = bytes(20)
_DELIMITED = re.compile(r"^DELIMITER +([^\s;]\S*|;\S+) *$(.*?)(?:^DELIMITER +; *$|\Z)", re.I | re.M | re.S)
_TABLES = "SELECT table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'"
_COLUMNS = """
    SELECT c.table_name, c.column_name FROM information_schema.columns c JOIN information_schema.tables t
    USING (table_schema, table_name) WHERE c.table_schema = DATABASE() AND t.table_schema = DATABASE()
    AND table_type = 'BASE TABLE' ORDER BY c.table_name, ordinal_position"""


class MySql(Database):
    title, names, default_port = "MySQL", "mysql|maria", 3306
    programs, usual_folders = ("mariadbd", "mysqld"), ("usr/sbin", "usr/libexec")
    packages = "`mariadb-server-core` from Debian or `mysql-server` from conda-forge"
    socket_name, sample_seed = "mysql.sock", SAMPLE_ROWS
    client_speaks_first = False

    @staticmethod
    def recognises(first_bytes: bytes) -> bool:
        return False  # A client says nothing until it is greeted.

    def initialising_command(self) -> list[str]:
        if self._is_mariadb:
            prefix = self.program.resolve().parent.parent
            installer = shutil.which(_INSTALLER, path=f"{prefix}/bin:{prefix}/scripts") or _INSTALLER
            return [installer, *_OPTIONS, *_MARIADB_OPTIONS, f"--basedir={prefix}", "--skip-test-db", "--force"]
        return [str(self.program), *_OPTIONS, *_MYSQL_OPTIONS, "--initialize-insecure"]

    def serving_command(self) -> list[str]:
        own = _MARIADB_OPTIONS if self._is_mariadb else _MYSQL_OPTIONS
        serving = ("--skip-grant-tables", "--skip-networking", f"--socket={DATA}/{self.socket_name}")
        return [str(self.program), *_OPTIONS, *own, *serving, f"--pid-file={DATA}/pid"]

    async def ping(self) -> None:
        await self._query("SELECT 1")

    async def fill(self, database: str) -> None:
        if database.lower() not in _SYSTEM_DATABASES:
            # DELIMITER belongs to the command-line client. The database finds the end of a routine by itself.
            script = _DELIMITED.sub(lambda found: found[2].replace(found[1], ";"), self.seed.text)
            await self._query(f"CREATE DATABASE {_quote(database)}; USE {_quote(database)};\n{script}")

    async def read_state(self, database: str) -> dict[str, str]:
        if database.lower() in _SYSTEM_DATABASES:
            return {}
        tables = await self._query(f"{_TABLES} AND table_schema = CONVERT(x'{database.encode().hex()}' USING utf8)")
        names = ", ".join(f"{_quote(database)}.{_quote(table)}" for [table] in tables)
        rows = await self._query(f"SET lock_wait_timeout = 1; CHECKSUM TABLE {names}") if tables else []
        return {row[0]: row[1] for row in rows}

    async def read_catalog(self) -> list[StoredObject]:
        database = self.main_database
        rows = await self._query(f"USE {_quote(database)}; {_COLUMNS}")
        return [
            StoredObject("table", table, database, tuple(column for _, column in columns), database)
            for table, columns in groupby(rows, lambda row: row[0])
        ][:MAX_CATALOG]

    async def relay(self, client: ByteStream, tls: Callable[[], ssl.SSLContext], report: Report) -> None:
        conversation = MySqlConversation(report)
        self.unanswered.add(conversation.report_unanswered)
        try:
            async with self.connect() as database:
                await client.write(protocol.offer_tls(await read_packet(database)).encode())
                if (login := await read_packet(client)).capabilities & protocol.TLS:
                    client.accept_tls(tls())
                    login = await read_packet(client)
                report([SIGN_IN], login.body)
                await self._provide_named(protocol.database_of(login))
                answer = await _sign_in(database, protocol.plain_login(login))
                await client.write(Packet(login.number + 1, answer).encode())
                await run_both_ways(
                    self._pass_commands(client, database, conversation), _pass_answers(database, client, conversation)
                )
        finally:
            self.unanswered.discard(conversation.report_unanswered)
            conversation.report_unanswered()

    @property
    def _is_mariadb(self) -> bool:
        return "maria" in self.program.resolve().name

    async def _pass_commands(self, client: ByteStream, database: ByteStream, conversation: MySqlConversation) -> None:
        while True:
            conversation.from_client(packet := await read_packet(client))
            if packet.number == 0 and packet.body[:1] == protocol.INIT_DB:
                await self._provide_named(as_text(packet.body[1:]))
            await database.write(packet.encode())

    async def _provide_named(self, database: str) -> None:
        with suppress(CommandFailed):  # The database itself tells the client what is wrong with the name.
            await self.provide(database or self.main_database)

    async def _query(self, text: str) -> list[list[str]]:
        async with self.connect() as stream:
            await read_packet(stream)
            await _sign_in(stream, Packet(1, _LOGIN))
            body, size = protocol.QUERY + text.encode(), protocol.MAX_PACKET_BYTES
            for number, start in enumerate(range(0, len(body) + 1, size)):
                await stream.write(Packet(number, body[start : start + size]).encode())
            rows: list[list[str]] = []
            while await _read_result(stream, rows) & _MORE_RESULTS:
                pass
            return rows


async def _sign_in(database: ByteStream, login: Packet) -> bytes:
    """Send a login, and return the final answer. No password is checked, so any reply to a challenge will do."""
    await database.write(login.encode())
    while (answer := await read_packet(database)).body[:1] not in (protocol.OK, protocol.ERROR):
        if answer.body != _FAST_AUTHENTICATION:
            await database.write(Packet(answer.number + 1, _ANY_PASSWORD).encode())
    return answer.body


async def _pass_answers(database: ByteStream, client: ByteStream, conversation: MySqlConversation) -> None:
    while True:
        conversation.from_database(packet := await read_packet(database))
        await client.write(packet.encode())


async def _read_answer(stream: ByteStream) -> bytes:
    body = (await read_packet(stream)).body
    if body[:1] == protocol.ERROR:
        raise CommandFailed(as_text(body[9:]))
    return body


async def _read_result(stream: ByteStream, rows: list[list[str]]) -> int:
    """Add the rows of one statement's result to `rows`, and return the status flags that end it."""
    first = await _read_answer(stream)
    if first[:1] == protocol.OK:
        _, position = protocol.read_length(first, protocol.read_length(first, 1)[1])
        return int.from_bytes(first[position : position + 2], "little")
    while (await _read_answer(stream))[:1] != protocol.END:  # These describe the columns.
        pass
    while (body := await _read_answer(stream))[:1] != protocol.END:
        rows.append(protocol.read_columns(body))
    return int.from_bytes(body[3:5], "little")


def _quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
