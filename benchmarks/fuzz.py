"""Fuzz the parsers that we wrote, guided by coverage: make fuzz [SECONDS=60]

Each target may raise only the errors that it documents. A fault that this finds becomes a test.
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["toolvet"]):
    from toolvet.core.errors import UsageError
    from toolvet.core.schema import UnusableSchema
    from toolvet.core.schema.compare import diff_schemas
    from toolvet.core.trace import join_exchanges, read, verify
    from toolvet.core.wire import Message
    from toolvet.core.wire.framing import EventFramer, LineFramer
    from toolvet.report import timeline
    from toolvet.servers.sandbox.decoys import Decoys
    from toolvet.servers.sandbox.sensors.strace_lines import StraceParser, Syscall
    from toolvet.servers.sandbox.sensors.syscalls import SyscallRecorder

FORMATS = Path(__file__).parents[1] / "tests/formats"
KEYWORDS = """type enum const anyOf oneOf allOf not if then properties required items prefixItems additionalProperties
$ref $defs minimum maximum exclusiveMinimum multipleOf minLength maxItems pattern format default
description nullable a b""".split()  # noqa: SIM905
LEAVES = [
    True,
    False,
    None,
    0,
    -1,
    2.5,
    10**400,
    "",
    "#",
    "#/$defs/a",
    "(",
    "a",
    "string",
    "object",
    "array",
    "integer",
    "null",
]
STRACE = rb"""1 openat(AT_FDCWD<\x2f\x77>, "\x61", O_WRONLY|O_CREAT, 0666) = 3<\x2f\x77\x2f\x61>
1 write(3<\x2f\x77>, "\x61", 1 <unfinished ...>
1 <... write resumed>) = 1
2 connect(3<TCP:[7]>, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("\x31")}, 16) = -1 EPERM (No)
2 rename("\x61", "\x62") = 0
2 +++ exited with 0 +++"""


def framing(data: bytes) -> None:
    frames = LineFramer().feed(data)
    cut = LineFramer()
    assert frames == cut.feed(data[: len(data) // 2]) + cut.feed(data[len(data) // 2 :])
    for message in (element for frame in frames for element in Message.parse(frame).elements()):
        _ = message.tool, message.text, message.arguments, message.meta, message.failed, message.flaw


def events(data: bytes) -> None:
    cut = EventFramer()
    assert [*EventFramer().feed(data)] == [*cut.feed(data[: len(data) // 2]), *cut.feed(data[len(data) // 2 :])]


def strace(data: bytes) -> None:
    reader, syscalls = StraceParser(), SyscallRecorder("/w", lambda _: "workspace", Decoys(0), {})
    for line in ['1 execve("\\x61") = 0'] * 2 + data.decode("latin-1").split("\n"):
        if isinstance(call := reader.parse(line), Syscall):
            syscalls.record(call, reader.unfinished)


def traces(data: bytes) -> None:
    (path := SCRATCH / "trace.jsonl").write_bytes(data)
    with suppress(UsageError):
        verify(path)
        for row in timeline.event_rows(read(path)):
            timeline.format_row(row, 100)
        list(join_exchanges(read(path)))


def schemas(data: bytes) -> None:
    choices = iter(data)

    def value(depth: int) -> object:
        choice = next(choices, 0)
        if choice < 100 or depth > 5:
            return LEAVES[choice % len(LEAVES)]
        if choice < 140:
            return [value(depth + 1) for _ in range(choice % 4)]
        return {KEYWORDS[next(choices, 0) % len(KEYWORDS)]: value(depth + 1) for _ in range(choice % 5)}

    old, new = value(0), value(0)
    with suppress(UnusableSchema):
        diff_schemas(old, new)
        assert not diff_schemas(old, json.loads(json.dumps(old))), old


TARGETS = {
    framing: b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{},"_meta":{}}}\r\n'
    b'[{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"a"}],"isError":true}}]\n',
    events: b"\xef\xbb\xbfevent: message\r\nid: 1\rretry: 5\ndata: a\ndata: b\n\n: alive\n\n",
    strace: STRACE,
    traces: (FORMATS / "trace-1.jsonl").read_bytes()[:6000],
    schemas: bytes(range(140, 256)),
}

if __name__ == "__main__":
    name, seconds = sys.argv[1:]
    target = next(each for each in TARGETS if each.__name__ == name)
    with tempfile.TemporaryDirectory() as folder:
        SCRATCH = Path(folder)
        (seeds := SCRATCH / "seeds").mkdir()
        (seeds / "first").write_bytes(TARGETS[target])
        atheris.Setup(
            [
                sys.argv[0],
                str(seeds),
                f"-max_total_time={seconds}",
                "-timeout=10",
                "-artifact_prefix=.cache/",
                "-verbosity=0",
            ],
            target,
        )
        atheris.Fuzz()
