"""Verify that a trace was not altered or cut short after it was written."""

from enum import StrEnum
from pathlib import Path

from msgspec import Struct, json

from toolvet.trace import chain
from toolvet.trace.events import Seal
from toolvet.trace.reader import NotATraceError, header_of, lines, parts


class Integrity(StrEnum):
    WHOLE = "whole"
    ALTERED = "altered"
    INCOMPLETE = "incomplete"


class Verdict(Struct, frozen=True):
    """The result of verifying a trace."""

    integrity: Integrity
    detail: str
    events: int = 0
    key: str | None = None
    """The public key that sealed the trace."""


def verify(path: Path, key: str | None = None) -> Verdict:
    """Check this file and the rotated ones before it. If `key` is given, a seal by another key counts as altered."""
    try:
        files = parts(path)
    except NotATraceError:
        if (verdict := _judge_without_header(path)) is None:
            raise
        return verdict
    walk = _Walk((header_of(files[0]).previous or "").encode(), key)
    for file in files:
        if verdict := walk.through(file):
            return verdict
    if walk.seal and walk.seal.continued:
        return walk.verdict(Integrity.INCOMPLETE, f"{path} was rotated, and the trace goes on in a later file")
    gone = header_of(files[0]).previous_file
    return walk.verdict(Integrity.WHOLE, f"it begins after {gone}, which is gone" if gone else "")


def _judge_without_header(path: Path) -> Verdict | None:
    for number, line, whole in lines(path):
        if number == 1 and not whole and b'{"type":"header"'.startswith(line[:16]):
            break
        if b',"hash":"' in line:
            return Verdict(Integrity.ALTERED, f"{path}, line 1: the header is missing or was changed")
        if number > 1 or not whole:
            return None
    return Verdict(Integrity.INCOMPLETE, f"{path} ends before its header does")


class _Walk:
    """Follows the hash chain through the files of one trace, and checks their seals."""

    def __init__(self, first_hash: bytes, key: str | None) -> None:
        self._hash = first_hash
        self._key = key
        self._events = 0
        self.seal: Seal | None = None

    def verdict(self, integrity: Integrity, detail: str) -> Verdict:
        return Verdict(integrity, detail, self._events, self.seal.key if self.seal else None)

    def through(self, file: Path) -> Verdict | None:
        """Check the next file, and return a result only if something is wrong with it."""
        self.seal = None
        for number, line, whole in lines(file):
            if self.seal:
                return self.verdict(Integrity.ALTERED, f"{file}, line {number}: it was added after the seal")
            digest = chain.check_link(self._hash, line)
            if digest is None and not whole:
                return self.verdict(Integrity.INCOMPLETE, f"{file}, line {number}: the file ends inside this event")
            if digest is None:
                return self.verdict(
                    Integrity.ALTERED, f"{file}, line {number}: it was changed, or events before it were removed"
                )
            if line.startswith(b'{"type":"seal"') and (problem := self._check_seal(line)):
                return self.verdict(Integrity.ALTERED, f"{file}, line {number}: {problem}")
            self._hash = digest
            self._events += 1
        if self.seal is None:
            return self.verdict(
                Integrity.INCOMPLETE, f"{file} has no seal: its writer still runs or was killed, or its end was cut off"
            )
        return None

    def _check_seal(self, line: bytes) -> str | None:
        try:
            seal = json.decode(line, type=Seal)
        except ValueError:
            return "the seal is damaged"
        if not chain.is_signed(self._hash, seal.continued, seal.key, seal.signature):
            return "the signature does not fit the events"
        if seal.key != (self._key or seal.key):
            return f"it was sealed with the key {seal.key}, not with {self._key}"
        self._key, self.seal = seal.key, seal
        return None
