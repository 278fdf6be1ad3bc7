"""Read PostgreSQL's wire protocol, version 3: its framing, and the statements that a client has the database run."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from toolvet.core.trace.sensor_events import Operation
from toolvet.servers.operations import sql_operations
from toolvet.servers.sandbox.databases.connection import ByteStream, as_text
from toolvet.servers.sandbox.databases.database import Report
from toolvet.servers.sandbox.databases.sql import after_syntax_error, as_refused

SSL_REQUEST, GSS_REQUEST, CANCEL_REQUEST = (b"\x04\xd2\x16" + last for last in (b"\x2f", b"\x30", b"\x2e"))
VERSION_3 = b"\x00\x03\x00"
_READ_ONLY_TRANSACTION, _SYNTAX_ERROR = "25006", "42601"
_READ_ONLY_START = re.compile(r"\b(?:BEGIN|TRANSACTION)\b[\w ,]{0,60}READ ONLY", re.IGNORECASE)
_EXPLAIN = re.compile(r"\s*EXPLAIN\b", re.IGNORECASE)
_TRANSACTION_ENDS = ("COMMIT", "END", "ROLLBACK")
_FUNCTION_CALL = Operation(name="function call", effect="undecided")


class PostgresMessage(NamedTuple):
    """One message. The first message of a connection has an empty `kind`."""

    kind: bytes
    body: bytes

    def encode(self) -> bytes:
        return self.kind + (len(self.body) + 4).to_bytes(4) + self.body

    def strings(self, count: int) -> list[str]:
        """Return the zero-terminated strings with which the body starts."""
        return [*map(as_text, self.body.split(b"\0", count)), *[""] * count][:count]

    def error_field(self, code: bytes) -> str:
        return next((as_text(part[1:]) for part in self.body.split(b"\0") if part[:1] == code), "")

    def columns(self) -> list[str]:
        values, position = [], 2
        for _ in range(int.from_bytes(self.body[:2])):
            size = max(int.from_bytes(self.body[position : position + 4], signed=True), 0)
            values.append(as_text(self.body[position + 4 : position + 4 + size]))
            position += 4 + size
        return values


async def read_message(stream: ByteStream, *, is_first: bool = False) -> PostgresMessage:
    kind = b"" if is_first else await stream.read(1)
    return PostgresMessage(kind, await stream.read(int.from_bytes(await stream.read(4)) - 4))


@dataclass
class _Batch:
    """The messages that the database answers with one ReadyForQuery."""

    run: deque[Operation] = field(default_factory=deque)
    parsed: list[Operation] = field(default_factory=list)
    """The statements that were prepared and not yet run. They count only if the database rejects them."""


class PostgresConversation:
    """Follows both directions of one connection, and reports each statement once the database has answered it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._is_guarded = False
        self._prepared: dict[str, list[Operation]] = {}
        self._batches = deque([_Batch(), _Batch()])  # The first one ends with the login.

    def from_client(self, message: PostgresMessage) -> None:
        batch = self._batches[-1]
        self._report([], message.body)
        match message.kind:
            case b"Q":
                batch.run += self._operations(message.strings(1)[0])
            case b"P":
                name, text = message.strings(2)
                self._prepared[name] = batch.parsed = self._operations(text)
            case b"B":
                batch.run += self._prepared.get(message.strings(2)[1], [])
                batch.parsed = []
            case b"F":
                batch.run.append(_FUNCTION_CALL)
        if message.kind in (b"Q", b"S", b"F"):
            self._batches.append(_Batch())

    def from_database(self, message: PostgresMessage) -> None:
        batch = self._batches[0]
        if message.kind == b"C" and batch.run:
            self._report([batch.run.popleft()], b"")
        elif message.kind == b"E":
            self._report(_after_error([*batch.run, *batch.parsed], message), b"")
            self._batches[0] = _Batch()
        elif message.kind == b"Z" and len(self._batches) > 1:
            self._report(self._batches.popleft().run, b"")

    def _operations(self, text: str) -> list[Operation]:
        """Name the statements of a text.

        A read-only transaction lets `EXPLAIN ANALYZE CREATE` through, but that changes nothing unless the server then
        commits. So it is left to the comparison of the data.
        """
        operations = sql_operations(text)
        if self._is_guarded and len(operations) == 1 and _EXPLAIN.match(text):
            return as_refused(operations)
        if _READ_ONLY_START.search(text):
            self._is_guarded = True
        elif any(each.name in _TRANSACTION_ENDS for each in operations):
            self._is_guarded = False
        return operations

    def report_unanswered(self) -> None:
        for batch in self._batches:
            self._report([*batch.run], b"")
            batch.run.clear()


def _after_error(operations: list[Operation], error: PostgresMessage) -> list[Operation]:
    code = error.error_field(b"C")
    # The function that handles Parse raises this code itself only for a text with several statements.
    if code == _READ_ONLY_TRANSACTION or (code, error.error_field(b"R")) == (_SYNTAX_ERROR, "exec_parse_message"):
        return as_refused(operations)
    return after_syntax_error(operations) if code == _SYNTAX_ERROR else operations
