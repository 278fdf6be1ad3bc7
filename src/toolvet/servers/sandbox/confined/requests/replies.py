"""Take the keys out of a service's reply while it streams. A compressed reply is unpacked and packed again."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import h11

from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.keys.redaction import Redaction, StreamRedactor
from toolvet.servers.sandbox.confined.requests.streams import CHUNK_BYTES

_WINDOW_BITS = {"gzip": zlib.MAX_WBITS | 16, "x-gzip": zlib.MAX_WBITS | 16, "deflate": zlib.MAX_WBITS}


class UnreadableReplyError(Exception):
    """The reply cannot be searched for keys, so the server does not get it."""


def accepting_readable_replies(request: HttpRequest) -> HttpRequest:
    """Return the request so that it asks only for compression that can be undone here. A byte range cannot be."""
    offered = request.header("accept-encoding")
    readable = [each.strip() for each in offered.split(",") if each.partition(";")[0].strip().lower() in _WINDOW_BITS]
    accepted = "identity" if request.header("range") else ", ".join(readable) or "identity"
    if not offered or accepted == offered:
        return request
    others = (header for header in request.headers if header[0].lower() != "accept-encoding")
    return replace(request, headers=(*others, ("Accept-Encoding", accepted)))


class ReplyFilter:
    """Turns one reply of a service into the reply that the server gets."""

    def __init__(self, head: h11.Response, method: str, redaction: Redaction, kept_bytes: int = 0) -> None:
        """`kept_bytes` is how much of the body to keep for a recording."""
        encodings = [value.decode("latin-1").lower() for name, value in head.headers if name == b"content-encoding"]
        has_body = method != "HEAD" and head.status_code not in (204, 304)
        encoding = ",".join(each for each in encodings if each not in ("", "identity"))
        self._encoding = encoding if has_body and (redaction or kept_bytes) else ""
        if self._encoding and self._encoding not in _WINDOW_BITS:
            raise UnreadableReplyError(f'It answered in the encoding "{encoding}", which toolvet did not ask for')
        self._redactor, self._kept_bytes = StreamRedactor(redaction), kept_bytes
        self._unpacker: zlib._Decompress | None = None
        self._packer = zlib.compressobj(1, wbits=_WINDOW_BITS[encoding]) if self._encoding else None
        self.body: bytearray | None = bytearray() if kept_bytes else None
        """The plain, redacted body, or None if it is longer than `kept_bytes`."""
        self.head = _redacted_head(head, redaction, keeps_length=not self._encoding)

    def feed(self, data: bytes, is_last: bool) -> Iterator[tuple[bytes, bool]]:
        """Yield the pieces to send, each with whether it ends the body. Raises `zlib.error` for a damaged body."""
        if self._packer is None:
            yield self._redact(data, is_last), is_last
            return
        for plain in self._unpack(data):
            yield self._packer.compress(self._redact(plain, False)) + self._packer.flush(zlib.Z_SYNC_FLUSH), False
        if is_last:
            if self._unpacker and not self._unpacker.eof:
                raise zlib.error("the compressed body was cut short")
            yield self._packer.compress(self._redact(b"", True)) + self._packer.flush(), True

    def _redact(self, data: bytes, is_last: bool) -> bytes:
        redacted = self._redactor.feed(data, is_last)
        if self.body is not None:
            self.body = self.body + redacted if len(self.body) + len(redacted) <= self._kept_bytes else None
        return redacted

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        """Unpack in small pieces, because a few bytes can expand to gigabytes."""
        while data:
            if self._unpacker is None or self._unpacker.eof:  # A gzip body may have several members.
                is_bare = self._encoding == "deflate" and data[0] & 0x0F != 8  # Some services send no zlib header.
                self._unpacker = zlib.decompressobj(-zlib.MAX_WBITS if is_bare else _WINDOW_BITS[self._encoding])
            unpacker = self._unpacker
            yield (plain := unpacker.decompress(data, CHUNK_BYTES))
            while len(plain) == CHUNK_BYTES and not unpacker.eof:
                yield (plain := unpacker.decompress(unpacker.unconsumed_tail, CHUNK_BYTES))
            data = unpacker.unused_data


def redacted_headers(head: h11.Response | h11.InformationalResponse, redaction: Redaction) -> list[tuple[bytes, bytes]]:
    return [(redaction.apply(name), redaction.apply(value)) for name, value in head.headers.raw_items()]


def _redacted_head(head: h11.Response, redaction: Redaction, keeps_length: bool) -> h11.Response:
    text = b"\n".join([head.reason, *map(b" ".join, head.headers.raw_items())])
    if keeps_length and head.http_version == b"1.1" and redaction.apply(text) == text:
        return head  # For speed: h11 validates every header of a new head.
    headers = [
        each for each in redacted_headers(head, redaction) if keeps_length or each[0].lower() != b"content-length"
    ]
    return h11.Response(status_code=head.status_code, reason=redaction.apply(head.reason), headers=headers)
