from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.core.wire.framing import EventFramer, FrameTooLargeError, LineFramer, ServerSentEvent, as_line


def pieces(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def events_in(*chunks, limit=1000):
    framer = EventFramer(limit)
    return [event for chunk in chunks for event in framer.feed(chunk)]


CUTS = st.lists(st.integers(0, 1000), max_size=6)


def test_a_line_is_whole_wherever_a_read_ends():
    line = '{"text":"thé\u2028🍵"}'.encode()
    for cut in range(len(line) + 2):
        framer = LineFramer()
        assert [each for piece in pieces(line + b"\n", [cut]) for each in framer.feed(piece)] == [line]


@given(st.binary(), CUTS)
def test_every_byte_comes_back(data, cuts):
    framer = LineFramer()
    lines = [line for piece in pieces(data, cuts) for line in framer.feed(piece)]
    assert b"\n".join([*lines, framer.finish()]) == data


def test_a_line_past_the_limit_is_refused_before_it_ends():
    framer = LineFramer(limit=2**20)
    assert framer.feed(b"x" * 2**20) == []
    with pytest.raises(FrameTooLargeError, match="limit of 1 MiB"):
        framer.feed(b"x")


def test_a_pretty_printed_body_becomes_one_line():
    assert as_line(b'{\r\n "a": "b\\n"\n}') == b'{   "a": "b\\n" }\n'


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@given(cuts=CUTS)
def test_events_are_the_same_for_each_line_end_and_each_cut(end, cuts):
    stream = (
        b"\xef\xbb\xbf: ping\n\nid: 7\nretry: 50\ndata:a\ndata:  b\nodd: field\n\nevent: endpoint\ndata\n\ndata: cut"
    )
    assert events_in(*pieces(stream.replace(b"\n", end), cuts)) == [
        ServerSentEvent(comment="ping"),
        ServerSentEvent(data=b"a\n b", id="7", retry_ms=50),
        ServerSentEvent(data=b"", event="endpoint"),
    ]


def test_a_bad_id_or_retry_is_ignored():
    assert events_in(b"id: a\0b\nretry: 1s\ndata: x\n\n") == [ServerSentEvent(data=b"x")]


def test_many_short_data_lines_count_towards_the_limit():
    with pytest.raises(FrameTooLargeError):
        events_in(b"data: x\n" * 200)


@given(st.text().map(str.encode).filter(lambda data: b"\r" not in data and not data.endswith(b"\n")))
def test_an_encoded_event_reads_back(data):
    event = ServerSentEvent(data=data, id="1")
    assert events_in(event.encode(), limit=10**6) == [event]
