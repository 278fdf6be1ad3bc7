"""Write events as masked lines that are linked by the hash chain."""

from collections.abc import Callable
from contextlib import suppress
from time import time

from msgspec import Raw, json, structs

from toolvet.core.text import count
from toolvet.core.trace import hash_chain
from toolvet.core.trace.events import Header, Notice, Seal
from toolvet.core.trace.file import TraceError, TraceFile
from toolvet.core.trace.masking import Masker
from toolvet.core.wire import Event, Message


class TraceWriter:
    """Writes, rotates and seals a trace file.

    `add` only queues a line, and `flush` writes the whole queue, so a call costs two writes however many events it
    makes.
    """

    def __init__(
        self, file: TraceFile, header: Header, masker: Masker, rotate_bytes: int | None, keep_days: float | None
    ) -> None:
        self.file = file
        self._header = header
        self._masker = masker
        self._rotate_bytes = rotate_bytes
        self._keep_days = keep_days
        self._encode = json.Encoder(enc_hook=self._encode_message).encode
        self._queue: list[bytes] = []
        self._hash = b""
        self._last_message: Message | None = None
        self._lost_events = 0
        self._rotation_steps: list[Callable[[], None]] = []
        self._begin_file()

    def add(self, event: Event) -> None:
        self._queue.append(self._encode(event))

    def flush(self) -> None:
        if not self._queue:
            return
        documents, self._queue = self._queue, []
        if self._masker.may_need_masking(b"".join(documents)):
            documents = [self._masker.document(document) for document in documents]
        try:
            if self._rotation_steps:
                self._finish_rotation()
            self._append([self._loss_notice(), *documents] if self._lost_events else documents)
        except TraceError:
            self._lost_events += len(documents)
            self._last_message = None
            raise
        self._lost_events = 0
        if self._rotate_bytes and self.file.size >= self._rotate_bytes:
            self._last_message = None
            self._rotation_steps = [lambda: self._seal(continued=True), self._archive, self._begin_file]
            with suppress(TraceError):  # These events are written. The next flush tries again, and raises.
                self._finish_rotation()

    def close(self) -> None:
        try:
            self.flush()
            self._finish_rotation()
            if self._lost_events:
                self._append([self._loss_notice()])
            self._seal(continued=False)
        finally:
            self.file.close()

    def _encode_message(self, message: Message) -> Raw | str | None:
        """Encode a message: as null if it repeats the previous one, and as a string if it is not valid JSON-RPC."""
        if message is self._last_message:
            return None
        self._last_message = message
        if message.flaw:
            return message.raw.decode(errors="replace")
        return Raw(message.raw.replace(b"\n", b" ").replace(b"\r", b" "))

    def _append(self, documents: list[bytes]) -> None:
        digest, lines = self._hash, []
        for document in documents:
            digest, line = hash_chain.hash_line(digest, document)
            lines.append(line)
        self.file.append(b"".join(lines))
        self._hash = digest

    def _loss_notice(self) -> bytes:
        text = f"{count(self._lost_events, 'event')} could not be written"
        return self._encode(Notice(time=time(), topic="events_lost", text=text))

    def _seal(self, continued: bool) -> None:
        key, signature = hash_chain.sign(self._hash, continued)
        self._append([self._encode(Seal(time=time(), key=key, signature=signature, continued=continued))])

    def _finish_rotation(self) -> None:
        """Do the steps that remain, so that no event follows a seal or precedes a header after a failed write."""
        while self._rotation_steps:
            self._rotation_steps[0]()
            del self._rotation_steps[0]

    def _archive(self) -> None:
        try:
            archived = self.file.archive()
        except OSError as error:
            raise TraceError(f"cannot rotate the trace {self.file.path}: {error.strerror}") from None
        self._header = structs.replace(self._header, previous=self._hash.decode(), previous_file=archived.name)

    def _begin_file(self) -> None:
        self._append([self._masker.document(self._encode(structs.replace(self._header, time=time())))])
        if self._keep_days is not None:
            self.file.delete_older_than(self._keep_days)
