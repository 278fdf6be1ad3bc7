"""Read the client protocol of MySQL and MariaDB: its packets, its login, and the statements that a client sends."""

from typing import NamedTuple

from toolvet.core.trace.sensor_events import Operation
from toolvet.servers.operations import sql_operations
from toolvet.servers.sandbox.databases.connection import ByteStream, UnreadableMessage, as_text
from toolvet.servers.sandbox.databases.database import Report
from toolvet.servers.sandbox.databases.sql import after_syntax_error, as_refused

OK, MORE_DATA, END, ERROR = b"\x00", b"\x01", b"\xfe", b"\xff"
INIT_DB, QUERY, PREPARE, EXECUTE, BULK_EXECUTE = b"\x02", b"\x03", b"\x16", b"\x17", b"\xfa"
WITH_DB, TLS, MULTIPLE_STATEMENTS = 1 << 3, 1 << 11, 1 << 16 | 1 << 17
MODERN_LOGIN = 1 | 1 << 9 | 1 << 15 | 1 << 19
UTF8 = 45
MAX_PACKET_BYTES = 0xFFFFFF
_LONG_AUTH_DATA = 1 << 21
_OBSCURING = 1 << 5 | 1 << 26 | 1 << 27
"""The capabilities that would hide a statement's text: two kinds of compression, and query attributes."""
_READ_ONLY_TRANSACTION, _SYNTAX_ERROR = (ERROR + code.to_bytes(2, "little") for code in (1792, 1064))
_LAST_PREPARED = b"\xff" * 4
_OTHER_COMMANDS = {
    b"\x04": Operation(name="SHOW", effect="reads"),
    b"\x05": Operation(name="CREATE DATABASE", effect="writes"),
    b"\x06": Operation(name="DROP DATABASE", effect="writes", deletes=True),
    b"\x07": Operation(name="FLUSH", effect="undecided"),
    b"\x08": Operation(name="SHUTDOWN", effect="writes"),
    b"\x0c": Operation(name="KILL", effect="undecided"),
}


class Packet(NamedTuple):
    """One packet. A command has the number 0, and each packet that follows it has the next."""

    number: int
    body: bytes

    def encode(self) -> bytes:
        return len(self.body).to_bytes(3, "little") + bytes([self.number % 256]) + self.body

    @property
    def capabilities(self) -> int:
        return int.from_bytes(self.body[:4], "little")


async def read_packet(stream: ByteStream) -> Packet:
    header = await stream.read(4)
    return Packet(header[3], await stream.read(int.from_bytes(header[:3], "little")))


def read_length(data: bytes, position: int) -> tuple[int, int]:
    """Return a length-encoded integer, and the position after it. NULL counts as 0."""
    first = int.from_bytes(data[position : position + 1])
    size = {0xFB: 0, 0xFC: 2, 0xFD: 3, 0xFE: 8}.get(first)
    if size is None:
        return first, position + 1
    return int.from_bytes(data[position + 1 : position + 1 + size], "little"), position + 1 + size


def read_columns(row: bytes) -> list[str]:
    values, position = [], 0
    while position < len(row):
        size, position = read_length(row, position)
        values.append(as_text(row[position : position + size]))
        position += size
    return values


def offer_tls(greeting: Packet) -> Packet:
    """Return the database's greeting with TLS on offer, and without the capabilities that hide statements."""
    body = bytearray(greeting.body)
    low = body.find(0) + 14  # After the version come the connection's id, 8 bytes of salt and a filler.
    flags = (int.from_bytes(body[low : low + 2] + body[low + 5 : low + 7], "little") | TLS) & ~_OBSCURING
    encoded = flags.to_bytes(4, "little")
    body[low : low + 2], body[low + 5 : low + 7] = encoded[:2], encoded[2:]
    return Packet(greeting.number, bytes(body))


def plain_login(login: Packet) -> Packet:
    """Return a client's login as the database must see it, since toolvet has ended the TLS."""
    return Packet(1, (login.capabilities & ~(TLS | _OBSCURING)).to_bytes(4, "little") + login.body[4:])


def database_of(login: Packet) -> str:
    after_user = login.body.find(0, 32) + 1
    if not login.capabilities & WITH_DB or not 0 < after_user < len(login.body):
        return ""
    is_long = login.capabilities & _LONG_AUTH_DATA
    size, start = read_length(login.body, after_user) if is_long else (login.body[after_user], after_user + 1)
    return as_text(login.body[start + size :].partition(b"\0")[0])


class MySqlConversation:
    """Follows both directions of one connection, and reports each command once its answer begins."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._prepared: dict[bytes, list[Operation]] = {}
        self._waiting: list[Operation] = []
        self._is_preparing = False

    def from_client(self, packet: Packet) -> None:
        if len(packet.body) == MAX_PACKET_BYTES:
            raise UnreadableMessage
        self._report([], packet.body)
        if packet.number:
            return
        self.report_unanswered()
        command, rest = packet.body[:1], packet.body[1:]
        self._is_preparing = command == PREPARE
        if command in (QUERY, PREPARE):
            self._waiting = sql_operations(as_text(rest))
        elif command in (EXECUTE, BULK_EXECUTE):
            self._waiting = self._prepared.get(rest[:4], [Operation(name="EXECUTE", effect="undecided")])
        elif command in _OTHER_COMMANDS:
            self._waiting = [_OTHER_COMMANDS[command]]
        if self._is_preparing:
            self._prepared[_LAST_PREPARED] = self._waiting

    def from_database(self, packet: Packet) -> None:
        operations, self._waiting = self._waiting, []
        if self._is_preparing and packet.body[:1] == OK:
            self._prepared[packet.body[1:5]] = operations
        elif packet.body[:3] == _READ_ONLY_TRANSACTION:
            self._report(as_refused(operations), b"")
        elif packet.body[:3] == _SYNTAX_ERROR:  # This is also the answer to a second statement where one is allowed.
            self._report([*after_syntax_error(operations[:1]), *as_refused(operations[1:])], b"")
        elif operations:
            self._report(operations, b"")
        self._is_preparing = False

    def report_unanswered(self) -> None:
        self._report(self._waiting, b"")
        self._waiting = [*self._waiting] if self._is_preparing else []
