"""Verify that a trace was not altered or cut short after it was written."""

from enum import StrEnum
from pathlib import Path

from msgspec import Struct, json

from toolvet.core.trace import hash_chain
from toolvet.core.trace.events import Seal
from toolvet.core.trace.reader import NotATraceError, read_header, read_lines, trace_files


class Integrity(StrEnum):
    """Whether a trace is as it was written, was changed afterwards, or lacks a part."""

    WHOLE = "whole"
    ALTERED = "altered"
    INCOMPLETE = "incomplete"


class Verification(Struct, frozen=True):
    """The result of verifying a trace."""

    integrity: Integrity
    detail: str
    events: int = 0
    key: str | None = None
    """The public key that sealed the trace."""


def verify(path: Path, key: str | None = None) -> Verification:
    """Check this file and the rotated ones before it. If `key` is given, a seal by another key counts as altered."""
    try:
        files = trace_files(path)
    except NotATraceError:
        if (result := _verify_without_header(path)) is None:
            raise
        return result
    verifier = _ChainVerifier((read_header(files[0]).previous or "").encode(), key)
    for file in files:
        if result := verifier.check_file(file):
            return result
    if verifier.seal and verifier.seal.continued:
        return verifier.result(Integrity.INCOMPLETE, f"{path} was rotated, and the trace goes on in a later file")
    missing_file = read_header(files[0]).previous_file
    return verifier.result(Integrity.WHOLE, f"it begins after {missing_file}, which is gone" if missing_file else "")


def _verify_without_header(path: Path) -> Verification | None:
    for number, line, is_complete in read_lines(path):
        if number == 1 and not is_complete and b'{"type":"header"'.startswith(line[:16]):
            break
        if b',"hash":"' in line:
            return Verification(Integrity.ALTERED, f"{path}, line 1: the header is missing or was changed")
        if number > 1 or not is_complete:
            return None
    return Verification(Integrity.INCOMPLETE, f"{path} ends before its header does")


class _ChainVerifier:
    """Follows the hash chain through the files of one trace, and checks their seals."""

    def __init__(self, first_hash: bytes, key: str | None) -> None:
        self._hash = first_hash
        self._key = key
        self._events = 0
        self.seal: Seal | None = None

    def result(self, integrity: Integrity, detail: str) -> Verification:
        return Verification(integrity, detail, self._events, self.seal.key if self.seal else None)

    def check_file(self, file: Path) -> Verification | None:
        """Check the next file, and return a result only if something is wrong with it."""
        self.seal = None
        for number, line, is_complete in read_lines(file):
            if self.seal:
                return self.result(Integrity.ALTERED, f"{file}, line {number}: it was added after the seal")
            digest = hash_chain.verify_line(self._hash, line)
            if digest is None and not is_complete:
                return self.result(Integrity.INCOMPLETE, f"{file}, line {number}: the file ends inside this event")
            if digest is None:
                return self.result(
                    Integrity.ALTERED, f"{file}, line {number}: it was changed, or events before it were removed"
                )
            if line.startswith(b'{"type":"seal"') and (problem := self._check_seal(line)):
                return self.result(Integrity.ALTERED, f"{file}, line {number}: {problem}")
            self._hash = digest
            self._events += 1
        if self.seal is None:
            return self.result(
                Integrity.INCOMPLETE, f"{file} has no seal: its writer still runs or was killed, or its end was cut off"
            )
        return None

    def _check_seal(self, line: bytes) -> str | None:
        try:
            seal = json.decode(line, type=Seal)
        except ValueError:
            return "the seal is damaged"
        if not hash_chain.is_valid_signature(self._hash, seal.continued, seal.key, seal.signature):
            return "the signature does not fit the events"
        if seal.key != (self._key or seal.key):
            return f"it was sealed with the key {seal.key}, not with {self._key}"
        self._key, self.seal = seal.key, seal
        return None
