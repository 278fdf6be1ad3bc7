"""The stand-in databases of one run, and what the server is seen to do to them.

There are two kinds of evidence. Each command is named as an operation, and the data is compared between observations.
The second finds a change that no command shows, such as one that a stored function makes inside a `SELECT`.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.trace.sensor_events import Operation, OperationRequested, StreamOpened
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.sandbox.databases.connection import ByteStream, UnreadableMessage
from toolvet.servers.sandbox.databases.database import DATABASE_ERRORS, Database, DatabaseAddress
from toolvet.servers.sandbox.databases.template import TLS_HANDSHAKE, DatabaseTemplate
from toolvet.servers.sandbox.gateway import Gateway, OutboundConnection
from toolvet.servers.sandbox.http_listener import tls_context
from toolvet.servers.standins.catalog import StoredObject

MAX_STAND_INS = 8
INSPECTION_LIMIT_S = 20
_TRANSACTION_CONTROL = frozenset({"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE", "SET", "USE"})
_DATA = Operation(name="send data", effect="reads")
_UNREADABLE = Operation(name="unreadable message", effect="undecided")


class WatchedDatabase:
    """Relays connections to one database, and records their operations and the changes to its data."""

    def __init__(self, database: Database, gateway: Gateway) -> None:
        self.database = database
        self.catalog: list[StoredObject] = []
        self._gateway = gateway
        self._state: dict[str, str] = {}
        self._was_used = self._was_asked_for_change = False
        self._is_state_known = True
        database.on_filled = lambda added: self._state.update(added)

    async def start(self) -> None:
        try:
            await self.database.start()
            with suppress(*DATABASE_ERRORS):  # Without the names, the explorer only guesses worse.
                self.catalog = await self.database.read_catalog()
        except BaseException:
            await self.database.stop()
            raise

    async def serve(self, connection: OutboundConnection) -> None:
        client, tls = ByteStream(connection.socket), partial(tls_context, connection.host)
        try:
            if (await client.peek() if self.database.client_speaks_first else b"").startswith(TLS_HANDSHAKE):
                client.accept_tls(tls())
            await self.database.relay(client, tls, self._report)
        except UnreadableMessage:
            self._report([_UNREADABLE], connection.first_bytes)
        except DATABASE_ERRORS:
            pass  # One side has closed the connection.

    async def observe(self) -> None:
        """Record the commands that still wait for an answer, and any change that no command accounts for."""
        for report in list(self.database.unanswered):
            report()
        was_used, was_asked = self._was_used, self._was_asked_for_change
        self._was_used = self._was_asked_for_change = False
        if not was_used:
            return
        try:
            async with asyncio.timeout(INSPECTION_LIMIT_S):
                changed = await self._find_changes()
                if changed:
                    self.catalog = await self.database.read_catalog()
        except DATABASE_ERRORS:
            # An open transaction may hold a lock. A change could then go unseen, so the call is not a known read.
            self._is_state_known = False
            changed = []
            if not was_asked:
                self._record(Operation(name="leave the data unreadable", effect="undecided"))
        for name in changed if not (was_asked or self._was_asked_for_change) else ():
            self._record(Operation(name=f"change {name}", effect="writes"))

    async def _find_changes(self) -> list[str]:
        async with self.database.filling:
            state: dict[str, str] = {}
            for name in self.database.filled:
                state |= await self.database.read_state(name)
            before, self._state = self._state, state
        was_known, self._is_state_known = self._is_state_known, True
        return sorted(name for name in {*before, *state} if was_known and before.get(name) != state.get(name))

    def _report(self, operations: Sequence[Operation], content: bytes) -> None:
        decoys = self._gateway.decoys.find(content)
        self._was_used |= any(not each.signs_in for each in operations)
        self._was_asked_for_change |= any(each.effect == "writes" for each in operations)
        shown = [each for each in operations if each.effect != "reads" or each.name not in _TRANSACTION_CONTROL]
        for operation in shown or [_DATA] * bool(decoys):
            self._record(self._with_parameter(operation), decoys)

    def _with_parameter(self, operation: Operation) -> Operation:
        """Replace the operation's table or collection with the name of the argument that gave it."""
        verb, _, subject = operation.name.rpartition(" ")
        argument = next((name for name, value in self._gateway.arguments.items() if value == subject), None)
        return replace(operation, name=f"{verb} {{{argument}}}") if verb and argument else operation

    def _record(self, operation: Operation, decoys: tuple[str, ...] = ()) -> None:
        address = self.database.address
        self._gateway.record(
            OperationRequested(
                host=canonical_host(address.host),
                port=address.port,
                operation=operation,
                answered_by="user_data" if self.database.seed.path else "stand_in",
                decoys=decoys,
            )
        )


class DatabaseStandIns:
    """Starts a database for each address at which one run of a server looks for one, and stops them with the run."""

    def __init__(self, template: DatabaseTemplate, scratch: Path) -> None:
        self._template, self._scratch = template, scratch
        self._databases: dict[DatabaseAddress, WatchedDatabase] = {}
        self._starting = asyncio.Lock()
        self.problem: str | None = None
        """Why a database to which the server connected was not there."""

    @property
    def catalog(self) -> list[StoredObject]:
        return [stored for watched in self._databases.values() for stored in watched.catalog]

    @property
    def alive(self) -> bool:
        return all(watched.database.running for watched in self._databases.values())

    async def start_expected(self, gateway: Gateway) -> None:
        """Start the databases that the server's settings name. A driver may not wait as long as that takes."""
        for address in self._template.addresses:
            await self._start(address, gateway)

    def accepts(self, connection: OutboundConnection) -> bool:
        return self._identify(connection) is not None

    async def serve(self, connection: OutboundConnection, gateway: Gateway) -> None:
        address = self._identify(connection)
        assert address
        try:
            if watched := await self._start(address, gateway):
                await watched.serve(connection)
                return
        except UsageError as error:  # No setting named this database, so its seed could not be tried earlier.
            self._template.note_failure(address, error)
        self.problem = self._template.problems.get(address.engine)
        decoys = gateway.decoys.find(connection.first_bytes)
        gateway.record(
            StreamOpened(host=canonical_host(address.host), port=address.port, why="other_protocol", decoys=decoys)
        )

    async def observe(self) -> None:
        for watched in list(self._databases.values()):
            await watched.observe()

    async def close(self) -> None:
        for watched in self._databases.values():
            await watched.database.stop()

    def _identify(self, connection: OutboundConnection) -> DatabaseAddress | None:
        return self._template.identify(connection.host, connection.port, connection.first_bytes)

    async def _start(self, address: DatabaseAddress, gateway: Gateway) -> WatchedDatabase | None:
        async with self._starting:
            if address not in self._databases and len(self._databases) < MAX_STAND_INS:
                try:
                    if database := await self._template.create(address, self._scratch / os.urandom(4).hex()):
                        watched = WatchedDatabase(database, gateway)
                        await watched.start()
                        self._databases[address] = watched
                except IncompleteError as error:
                    self._template.note_failure(address, error)
            return self._databases.get(address)
