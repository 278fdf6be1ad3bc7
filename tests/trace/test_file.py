import json
import os
import resource
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wait_until
from toolvet.core.errors import UsageError
from toolvet.core.trace import Integrity, Masker, MessageSent, Notice, Trace, TraceError, read, verify
from toolvet.core.wire import Message


def write(path, count=3, **settings):
    with Trace.to_file(path, command="test", seed=7, **settings) as trace:
        for number in range(count):
            trace.emit(
                MessageSent(at="server", sender="client", message=Message.request(number, "tools/call", {"name": "t"}))
            )
    return path


def ids_in(path):
    return [event.message.id for event in read(path) if isinstance(event, MessageSent)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.jsonl"


def test_each_line_is_plain_json_from_the_header_to_the_seal(path):
    lines = [json.loads(line) for line in write(path).read_text().splitlines()]
    assert [line["type"] for line in lines] == ["header", "message", "message", "message", "seal"]
    assert (lines[0]["format"], lines[0]["seed"], lines[1]["message"]["params"]) == (1, 7, {"name": "t"})
    assert verify(path).integrity is Integrity.WHOLE
    assert path.stat().st_mode & 0o077 == 0


@given(place=st.integers(0, 10_000), bit=st.integers(0, 7))
def test_no_flipped_bit_goes_unnoticed(tmp_path_factory, place, bit):
    path = write(tmp_path_factory.mktemp("flip") / "t.jsonl")
    data = bytearray(path.read_bytes())
    data[place % (len(data) - 1)] ^= 1 << bit
    path.write_bytes(data)
    assert verify(path).integrity is Integrity.ALTERED


def test_a_trace_cut_anywhere_is_incomplete_and_its_whole_lines_read(path):
    data = write(path).read_bytes()
    for length in range(0, len(data) - 1, 7):
        path.write_bytes(data[:length])
        assert verify(path).integrity is Integrity.INCOMPLETE, length
        if (lines := data[: length + 1].count(b"\n")) > 0:
            assert len(list(read(path))) == lines


@pytest.mark.parametrize("order", [[0, 2, 3, 4], [0, 2, 1, 3, 4], [1, 2, 3, 4], [0, 1, 2, 4], [0, 1, 2, 3, 4, 1]])
def test_lines_removed_moved_or_added_are_an_alteration(path, order):
    lines = write(path).read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[index] for index in order))
    assert verify(path).integrity is Integrity.ALTERED


def test_a_seal_by_another_key_shows_when_the_key_is_given(path, tmp_path, monkeypatch):
    key = verify(write(path)).key
    monkeypatch.setenv("TOOLVET_STATE_DIR", str(tmp_path / "other"))
    assert verify(write(tmp_path / "forged.jsonl"), key).integrity is Integrity.ALTERED
    assert verify(path, key).integrity is Integrity.WHOLE


def test_a_checkout_with_crlf_line_ends_is_still_whole(path):
    path.write_bytes(b"\xef\xbb\xbf" + write(path).read_bytes().replace(b"\n", b"\r\n"))
    assert (verify(path).integrity, ids_in(path)) == (Integrity.WHOLE, [0, 1, 2])


def test_rotation_keeps_the_chain(path):
    write(path, 50, rotate_bytes=2_000)
    parts = sorted(path.parent.glob("t.*-*.jsonl"))
    assert len(parts) > 3
    assert (verify(path).integrity, ids_in(path)) == (Integrity.WHOLE, list(range(50)))
    parts[1].write_bytes(parts[1].read_bytes().replace(b'"t"', b'"u"', 1))
    assert verify(path).integrity is Integrity.ALTERED


def test_retention_deletes_only_old_parts_of_this_trace(path):
    write(path, 30, rotate_bytes=2_000)
    stranger = write(path.with_name("t.notes.jsonl"))
    old = list(path.parent.glob("t.*-*.jsonl"))
    for each in [*old, stranger]:
        os.utime(each, (0, 0))
    write(path, keep_days=1)
    assert not any(each.exists() for each in old)
    assert stranger.exists()


def test_an_earlier_trace_is_archived_and_a_running_one_left_alone(path):
    write(path, 1)
    with Trace.to_file(path, command="first"), Trace.to_file(path, command="second") as second:
        assert second.path != path
    assert [verify(each).integrity for each in path.parent.glob("*.jsonl")] == [Integrity.WHOLE] * 3


def test_a_file_that_is_no_trace_is_never_overwritten(path):
    path.write_text("my notes")
    with pytest.raises(UsageError, match="is not a trace"):
        write(path)
    assert path.read_text() == "my notes"


def test_a_newer_format_says_to_upgrade(path):
    path.write_text(write(path).read_text().replace('"format":1', '"format":99'))
    with pytest.raises(UsageError, match="Upgrade"):
        list(read(path))


def test_secrets_and_stray_lines_are_safe_in_the_file(path):
    with Trace.to_file(path, command="test", masker=Masker(["hunter22"])) as trace:
        trace.emit(MessageSent(at="server", sender="server", message=Message.parse(b"key hunter22 \xff\x1b[2J")))
    assert b"hunter22" not in path.read_bytes()
    assert list(read(path))[1].message.raw.startswith(b"key [secret:")


async def test_a_full_disk_raises_leaves_no_half_line_and_is_noted_in_the_trace(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Trace.to_file(path, command="test") as trace:
        trace.emit(Notice(topic="big", text="x" * 2**21))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
        try:
            with pytest.raises(TraceError):
                trace.flush()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert verify(path).integrity is Integrity.WHOLE
    assert [event.topic for event in read(path) if isinstance(event, Notice)] == ["events_lost"]


def test_a_trace_reads_while_it_grows_and_after_its_writer_is_killed(path):
    source = f"""
from pathlib import Path
from toolvet.core.trace import Notice, Trace
trace = Trace.to_file(Path({str(path)!r}), command="test")
while True:
    trace.emit(Notice(topic="tick", text=str(sum(range(20_000)))))
"""
    with subprocess.Popen([sys.executable, "-c", source]) as writer:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 5_000)
            assert next(read(path)).command == "test"
        finally:
            writer.kill()
    numbers = [event.seq for event in read(path)]
    assert numbers == list(range(len(numbers)))
    assert verify(path).integrity is Integrity.INCOMPLETE
