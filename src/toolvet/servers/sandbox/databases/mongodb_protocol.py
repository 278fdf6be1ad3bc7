"""Read MongoDB's wire protocol: the framing of its messages, and the command document in each."""

import struct
from collections.abc import Mapping
from typing import Any

from toolvet.servers.sandbox.databases.connection import ByteStream, UnreadableMessage

OP_QUERY, OP_MSG = 2004, 2013
_HEADER = struct.Struct("<iiii")
_HAS_CHECKSUM = 1


async def read_message(stream: ByteStream) -> bytes:
    size = await stream.read(4)
    return size + await stream.read(_integer_at(size, 0) - 4)


def opcode_of(message: bytes) -> int:
    return _integer_at(message, 12)


def encode_command(command: Mapping[str, Any]) -> bytes:
    import bson

    body = bytes(5) + bson.encode(command)
    return _HEADER.pack(_HEADER.size + len(body), 1, 0, OP_MSG) + body


def document_of(message: bytes) -> dict[str, Any]:
    """Return the command of a request, or the body of a reply. Raises `UnreadableMessage`."""
    if opcode_of(message) == OP_QUERY:
        query = _document_at(message, message.find(0, _HEADER.size + 4) + 9)
        return wrapped if isinstance(wrapped := query.get("$query"), dict) else query
    position, end = _HEADER.size + 4, len(message) - 4 * (_integer_at(message, _HEADER.size) & _HAS_CHECKSUM)
    while opcode_of(message) == OP_MSG and position < end:
        if message[position] == 0:
            return _document_at(message, position + 1)
        position += 1 + max(_integer_at(message, position + 1), 4)  # This section holds the documents of a batch.
    raise UnreadableMessage


def _document_at(message: bytes, position: int) -> dict[str, Any]:
    import bson
    from bson.errors import BSONError

    options: bson.CodecOptions[dict[str, Any]] = bson.CodecOptions(
        unicode_decode_error_handler="replace", datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO
    )
    try:
        return bson.decode(message[position : position + _integer_at(message, position)], options)
    except (BSONError, RecursionError):
        raise UnreadableMessage from None


def _integer_at(data: bytes, position: int) -> int:
    return int.from_bytes(data[position : position + 4], "little", signed=True)
