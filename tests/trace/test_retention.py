import os
from contextlib import suppress

import pytest

from toolvet.core.trace import Notice, Trace
from toolvet.core.trace.file import TraceError, TraceFile
from toolvet.core.trace.verify import verify


def open_trace(folder, **options):
    return Trace.to_file(folder / "t.jsonl", command="proxy", **options)


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (0, 0))


def test_keep_days_spares_an_idle_writer_and_deletes_its_rotated_parts(tmp_path):
    with open_trace(tmp_path) as first, open_trace(tmp_path, rotate_bytes=1000) as second:
        second.emit(Notice(topic="long", text="x" * 1000))
        (part,) = set(tmp_path.iterdir()) - {first.path, second.path}
        (other := tmp_path / "other.20200101T000000Z-abcd.jsonl").touch()
        age(tmp_path)
        open_trace(tmp_path, keep_days=1).close()
        assert first.path.exists() and second.path.exists() and other.exists() and not part.exists()


def test_a_deleted_trace_begins_again_at_its_rotation(tmp_path):
    with open_trace(tmp_path, rotate_bytes=1000) as trace:
        trace.path.unlink()
        trace.emit(Notice(topic="long", text="x" * 1000))
        trace.emit(Notice(topic="later", text=""))
    assert "later" in trace.path.read_text() and verify(trace.path).integrity == "whole"


@pytest.mark.parametrize("failing", [b'"type":"seal"', b'"type":"header"', "archive"])
def test_a_rotation_that_fails_at_any_step_is_finished_later(tmp_path, monkeypatch, failing):
    append = TraceFile.append

    def full_disk(file, lines=None):
        if lines is None:
            raise OSError(28, "No space left on device")
        if failing in lines:
            raise TraceError("full")
        append(file, lines)

    with open_trace(tmp_path, rotate_bytes=1000) as trace:
        with monkeypatch.context() as patch, suppress(TraceError):
            patch.setattr(TraceFile, "archive" if failing == "archive" else "append", full_disk)
            trace.emit(Notice(topic="long", text="x" * 1000))
            trace.emit(Notice(topic="lost", text=""))
        trace.emit(Notice(topic="later", text=""))
    assert verify(trace.path).integrity == "whole"
    assert "1 event could not be written" in trace.path.read_text()
