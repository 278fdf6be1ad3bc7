"""The Redis stand-in, which is Redis or Valkey. Every login becomes that of the default user, who needs no password."""

import re
import shlex
import ssl
from collections.abc import Callable, Sequence
from typing import Any

from toolvet.servers.operations.redis import redis_operation
from toolvet.servers.sandbox.databases.connection import ByteStream, UnreadableMessage, as_text, run_both_ways
from toolvet.servers.sandbox.databases.database import MAX_CATALOG, SIGN_IN, CommandFailed, Database, Report
from toolvet.servers.sandbox.databases.programs import DATA
from toolvet.servers.standins.catalog import StoredObject

_SAMPLE_KEYS = """
SET sample "sample text"
HSET sample:hash name sample email sample@example.test
RPUSH sample:list sample two three
SADD sample:set sample two three
ZADD sample:zset 1 sample 2 two 3 three
XADD sample:stream 1-1 name sample
"""
_CATALOG_SCRIPT = """
local found = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
    if #found == tonumber(ARGV[1]) then break end
    local kind = redis.call('TYPE', key).ok
    found[#found + 1] = {key, kind, kind == 'hash' and redis.call('HKEYS', key) or {}}
end
return found"""
_SESSION_COMMAND = re.compile(rb"(?:SELECT|QUIT|RESET|READONLY|CLIENT (?:SET|GETNAME|TRACKING|NO-|MAINT)\S*)(?: |$)")
_MAX_WORDS = 2**20


class Redis(Database):
    title, names, default_port, default_database = "Redis", "redis|valkey", 6379, "0"
    programs, packages = ("redis-server", "valkey-server"), "`redis-server` from Debian or conda-forge"
    socket_name, sample_seed = "redis.sock", _SAMPLE_KEYS

    @staticmethod
    def recognises(first_bytes: bytes) -> bool:
        return re.match(rb"\*\d+\r\n(?:\$|$)", first_bytes) is not None

    def serving_command(self) -> list[str]:
        return [str(self.program), "--port", "0", "--unixsocket", f"{DATA}/{self.socket_name}", "--save", ""]

    async def ping(self) -> None:
        await self._run("0", ["PING"])

    async def fill(self, database: str) -> None:
        async with self.connect() as stream:
            await _ask(stream, ["SELECT", database])
            for number, line in enumerate(self.seed.text.split("\n"), 1):
                if line.strip() and not line.lstrip().startswith("#"):
                    try:
                        await stream.write(line.encode() + b"\r\n")
                        await _read_reply(stream)
                    except CommandFailed as error:
                        raise CommandFailed(f"line {number}: {error}") from None

    async def read_state(self, database: str) -> dict[str, str]:
        """Return Redis's own count of changes. Unlike a digest, it stays the same when a key expires."""
        found = re.search(r"rdb_changes_since_last_save:(\d+)", await self._run("0", ["INFO", "persistence"]))
        return {"keys": found[1] if found else ""}

    async def read_catalog(self) -> list[StoredObject]:
        keys = await self._run(self.main_database, ["EVAL", _CATALOG_SCRIPT, "0", str(MAX_CATALOG)])
        return [
            StoredObject("key", key, self.main_database, tuple(sorted(fields)), value_type=kind)
            for key, kind, fields in sorted(keys)
        ]

    async def relay(self, client: ByteStream, tls: Callable[[], ssl.SSLContext], report: Report) -> None:
        async with self.connect() as database:
            await run_both_ways(_pass_commands(client, database, report), database.copy_to(client))

    async def _run(self, database: str, words: Sequence[str]) -> Any:
        async with self.connect() as stream:
            await _ask(stream, ["SELECT", database])
            return await _ask(stream, words)


async def _pass_commands(client: ByteStream, database: ByteStream, report: Report) -> None:
    """Pass each command on as it was understood here, so that the database cannot read it in another way."""
    while True:
        if not (words := await _read_command(client)):
            continue
        name, content = words[0].upper(), b"\0".join(words)
        if name in (b"AUTH", b"HELLO"):
            report([SIGN_IN], content)
            words = [name, b"default", b"any"] if name == b"AUTH" else words[:2]
        elif _SESSION_COMMAND.match(b" ".join(words[:2]).upper()):
            report([], content)
        else:
            report([redis_operation([as_text(word[:40]) for word in words])], content)
        await database.write(_encode(words))


async def _read_command(stream: ByteStream) -> list[bytes]:
    line = await stream.read_line()
    try:
        if not line.startswith(b"*"):
            return [word.encode() for word in shlex.split(as_text(line))]
        if (count := int(line[1:])) > _MAX_WORDS:
            raise UnreadableMessage
        return [(await stream.read(int((await stream.read_line())[1:]) + 2))[:-2] for _ in range(count)]
    except ValueError:
        raise UnreadableMessage from None


async def _ask(stream: ByteStream, words: Sequence[str]) -> Any:
    await stream.write(_encode([word.encode() for word in words]))
    return await _read_reply(stream)


async def _read_reply(stream: ByteStream) -> Any:
    line = await stream.read_line()
    kind, text = line[:1], as_text(line[1:]).strip()
    if kind == b"-":
        raise CommandFailed(text)
    if kind == b"*" and text.isdecimal():
        return [await _read_reply(stream) for _ in range(int(text))]
    if kind == b"$" and text.isdecimal():
        return as_text((await stream.read(int(text) + 2))[:-2])
    return text


def _encode(words: Sequence[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
