"""The MongoDB stand-in. It enforces no rights, and creates each user who signs in with the server's own password."""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from toolvet.servers.operations.mongodb import mongodb_operation
from toolvet.servers.sandbox.databases import mongodb_protocol as protocol
from toolvet.servers.sandbox.databases.connection import ByteStream, as_text, run_both_ways
from toolvet.servers.sandbox.databases.database import MAX_CATALOG, SIGN_IN, CommandFailed, Database, Report
from toolvet.servers.sandbox.databases.programs import DATA
from toolvet.servers.standins.catalog import StoredObject

_NAMES = ("sample", "sample two", "sample three")
_SAMPLE_DOCUMENTS = {
    "customers": [{"name": name, "email": f"{name.split()[-1]}@example.test"} for name in _NAMES],
    "orders": [{"name": name, "customer_id": 1, "total": 12.5} for name in _NAMES],
}
_OPTIONS = (
    *("--wiredTigerCacheSizeGB=0.25", "--networkMessageCompressors=disabled", "--nounixsocket", "--quiet"),
    *("--setParameter=diagnosticDataCollectionEnabled=false", "--setParameter=ttlMonitorEnabled=false"),
    "--wiredTigerEngineConfigString=log=(file_max=2MB,prealloc=false)",
)
_LOGIN_COMMANDS = frozenset({"saslstart", "saslcontinue", "authenticate"})
_SESSION_COMMANDS = frozenset(
    {"hello", "ismaster", "endsessions", "killcursors", "logout", "committransaction", "aborttransaction"}
)
_INSERT_BATCH = 500


class MongoDb(Database):
    title, names, default_port = "MongoDB", r"mongo|\bmdb(?![a-z])", 27017
    programs, packages = ("mongod",), "`mongodb` from conda-forge or MongoDB's own packages"
    socket_name, sample_seed = "mongodb.sock", json.dumps(_SAMPLE_DOCUMENTS)

    @staticmethod
    def recognises(first_bytes: bytes) -> bool:
        return first_bytes[8:12] == bytes(4) and protocol.opcode_of(first_bytes) in (protocol.OP_QUERY, protocol.OP_MSG)

    def initialising_command(self) -> list[str]:
        return ["mkdir", f"{DATA}/data"]

    def serving_command(self) -> list[str]:
        return [str(self.program), f"--dbpath={DATA}/data", f"--bind_ip={DATA}/{self.socket_name}", *_OPTIONS]

    async def ping(self) -> None:
        await self._run("admin", {"ping": 1})

    async def fill(self, database: str) -> None:
        for collection, documents in _parse_seed(self.seed.text).items():
            await self._run(database, {"create": collection})
            for start in range(0, len(documents), _INSERT_BATCH):
                await self._run(database, {"insert": collection, "documents": documents[start : start + _INSERT_BATCH]})

    async def read_state(self, database: str) -> dict[str, str]:
        digests = (await self._run(database, {"dbHash": 1}))["collections"]
        return {f"{database}.{name}": digest for name, digest in digests.items() if not name.startswith("system.")}

    async def read_catalog(self) -> list[StoredObject]:
        database, catalog = self.main_database, []
        listed = await self._run(database, {"listCollections": 1, "nameOnly": True, "filter": {"type": "collection"}})
        for name in sorted(each["name"] for each in listed["cursor"]["firstBatch"])[:MAX_CATALOG]:
            found = (await self._run(database, {"find": name, "limit": 1}))["cursor"]["firstBatch"]
            catalog.append(StoredObject("collection", name, database, tuple(found[0]) if found else ()))
        return catalog

    async def relay(self, client: ByteStream, tls: Callable[[], ssl.SSLContext], report: Report) -> None:
        async with self.connect() as database:
            await run_both_ways(self._pass_commands(client, database, report), database.copy_to(client))

    async def _pass_commands(self, client: ByteStream, database: ByteStream, report: Report) -> None:
        while True:
            message = await protocol.read_message(client)
            command = protocol.document_of(message)
            name = next(iter(command), "").lower()
            if name in _LOGIN_COMMANDS:
                report([SIGN_IN], message)
            else:
                report([] if name in _SESSION_COMMANDS else [mongodb_operation(command)], message)
            await self._provide_user(command)
            await database.write(message)

    async def _provide_user(self, command: Mapping[str, Any]) -> None:
        """Create the user that a command signs in. SCRAM proves the password both ways, so it must really be set."""
        login = command.get("speculativeAuthenticate", command)
        if not isinstance(login, dict) or "saslStart" not in login or not isinstance(login.get("payload"), bytes):
            return
        if found := re.search(r",n=([^,]+)", as_text(login["payload"])):
            user = found[1].replace("=2C", ",").replace("=3D", "=")
            with suppress(CommandFailed):  # The user may exist already.
                await self._run(
                    str(login.get("db") or login.get("$db")),
                    {"createUser": user, "pwd": self.address.password, "roles": [{"role": "root", "db": "admin"}]},
                )

    async def _run(self, database: str, command: Mapping[str, Any]) -> dict[str, Any]:
        async with self.connect() as stream:
            await stream.write(protocol.encode_command({**command, "$db": database}))
            reply = protocol.document_of(await protocol.read_message(stream))
        if not reply.get("ok") or reply.get("writeErrors"):
            raise CommandFailed(reply.get("writeErrors", [reply])[0].get("errmsg"))
        return reply


def _parse_seed(text: str) -> dict[str, list[dict[str, Any]]]:
    from bson import json_util
    from bson.errors import BSONError

    try:
        seed = json_util.loads(text)
    except (ValueError, TypeError, BSONError) as error:
        raise CommandFailed(f"it is not Extended JSON: {error}") from None
    if not isinstance(seed, dict) or not all(
        isinstance(documents, list) and all(isinstance(each, dict) for each in documents) for documents in seed.values()
    ):
        raise CommandFailed('it must list the documents of each collection, as in {"orders": [{"total": 12}]}')
    return seed
