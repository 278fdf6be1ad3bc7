"""Parse the log that `strace -f --decode-fds -xx` writes.

Every string and path in the log is in hex, so a file's name cannot fake a line or an argument. A line is split first
and decoded afterwards.
"""

import os
import re
from typing import NamedTuple

_HEX = r"(?:\\x[0-9a-f]{2})"
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>(.*)|(\w+\(.*)|\+\+\+ (.*) \+\+\+|--- .*)")
_CALL = re.compile(r"(\w+)\((.*)\) += (-?\w+|\?)(?:<(.*)>(?:\(deleted\))?)?(?: (E[A-Z0-9_]+))?(?: [^=]*)?")
_INTERRUPTED = re.compile(r" ?<(?:unfinished|detached|pid changed to (\d+)) \.\.\.>$")
_OPERAND = re.compile(rf'(?:AT_FDCWD|\b\d+)<({_HEX}+|\w[^<>]*)(?:<[^<>]*>)?>(\(deleted\))?|"({_HEX}*)"')
_ESCAPED = re.compile(f"{_HEX}+")


class Descriptor(NamedTuple):
    """A file descriptor among the arguments of a system call."""

    target: str
    """What the descriptor refers to: a path, or a socket or pipe such as `TCP:[1234]`."""
    deleted: bool = False


class Syscall(NamedTuple):
    """One finished system call, as strace logged it."""

    pid: int
    name: str
    arguments: str
    result: str
    opened: str | None
    """What the returned descriptor refers to, still in hex."""
    error: str | None

    def operands(self) -> list[Descriptor | bytes]:
        """Return the descriptors and strings among the call's arguments, in order."""
        found = _OPERAND.findall(self.arguments)
        return [
            Descriptor(decode_name(target), bool(deleted)) if target else _unhex(text)
            for target, deleted, text in found
        ]

    def __str__(self) -> str:
        def unescape(found: re.Match[str]) -> str:
            return repr(_unhex(found[0])[:200])[2:-1]

        result = f"{self.result} {self.error}" if self.error else self.result
        return _ESCAPED.sub(unescape, f"{self.name}({self.arguments[:4000]}) = {result}")


class ProcessExit(NamedTuple):
    pid: int


class UnreadableLine(NamedTuple):
    line: str


class StraceParser:
    """Parses strace's lines, and joins the two halves of a call that another thread's line interrupted."""

    def __init__(self) -> None:
        self.unfinished: dict[int, str] = {}

    def parse(self, line: str) -> Syscall | ProcessExit | UnreadableLine | None:
        if (parts := _LINE.fullmatch(line)) is None:
            # strace prints ??? for the call of a thread that was killed while entering it.
            return None if re.fullmatch(r"\d+ +(?:<\.\.\. )?\?\?\?.*", line) else UnreadableLine(line)
        pid, resumed, text = int(parts[1]), parts[2], parts[3]
        if parts[4]:
            return None if parts[4].startswith("superseded") else self._on_exit(pid)
        if resumed is not None:
            if pid not in self.unfinished:
                return UnreadableLine(line)
            text = self.unfinished.pop(pid) + resumed
        if not text:
            return None
        if text.endswith("...>") and (interrupted := _INTERRUPTED.search(text)):
            self.unfinished[int(interrupted[1] or pid)] = text[: interrupted.start()]
            return None
        call = _CALL.fullmatch(text)
        return Syscall(pid, call[1], call[2], call[3], call[4], call[5]) if call else UnreadableLine(line)

    def _on_exit(self, pid: int) -> ProcessExit:
        self.unfinished.pop(pid, None)
        return ProcessExit(pid)


def decode_name(text: str) -> str:
    """Decode a name from strace's hex. Bytes that are not UTF-8 become backslash escapes."""
    escaped = _ESCAPED.match(text)
    return as_text(_unhex(escaped[0])) if escaped else text


def as_text(name: bytes | str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _unhex(escaped: str) -> bytes:
    return bytes.fromhex(escaped.replace("\\x", ""))
