"""Matching a request with a recording, and adapting the recorded reply, with no I/O."""

import json
import string
import time
import uuid
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from random import Random

import pytest

from tests.scenario.test_model_apis import CHAT, request_to
from tests.support import ROOT
from tests.support.scripted_model import reply_to
from toolvet.core.errors import UsageError
from toolvet.core.trace import Masker
from toolvet.scenario.model_endpoint.apis import api_for
from toolvet.scenario.model_endpoint.http_exchange import EVENT_STREAM, ModelResponse, StreamEvent
from toolvet.scenario.model_endpoint.recording import (
    Anonymizer,
    ModelRecording,
    encode_recording,
    read_recording,
)
from toolvet.scenario.model_endpoint.replay import ModelReplay, NotRecordedError

NOW = datetime.now(UTC)
A, B, C = (str(uuid.UUID(int=Random(seed).getrandbits(128))) for seed in range(3))
SECRET = "fake-database-password"


def saying(*texts, path=CHAT, **more):
    return request_to(path, {"messages": [{"role": "user", "content": text} for text in texts], **more})


def record(*exchanges, workspace="/old/work"):
    hide = Anonymizer(Masker([SECRET]), {"workspace": Path(workspace)})
    recorded = [hide.exchange(*exchange) for exchange in exchanges]
    return ModelRecording(trial="t", run_seed=1, exchanges=recorded)


def replay(*exchanges, **options):
    return ModelReplay(record(*exchanges), Anonymizer(Masker([SECRET]), {"workspace": Path("/new/work")}), **options)


def answers(old, new, reply="", **options):
    try:
        return replay((saying(old), ModelResponse(body=reply)), **options).answer(saying(new)).body
    except NotRecordedError:
        return None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (A, B),
        (A.upper(), B.upper()),
        ("9f2c41d7", "10293847"),
        ("req_011CUa7xKq2mZp9w", "req_011CVb3yLr8nAq4d"),
        ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "01BX5ZZKBKACTAV9WEVGEMMVRY"),
        ("2024-05-01T10:00:00.123456+00:00", "2031-01-02T03:04:05Z"),
        ("Wed, 01 May 2024 10:00:00 GMT", "Thu, 02 Jan 2031 03:04:05 GMT"),
        ("2024-05-01", f"{NOW:%Y-%m-%d}"),
        ("Wednesday, May 1, 2024", f"{NOW:%A, %B} {NOW.day}, {NOW.year}"),
        ("1714557600.25", str(time.time())),
        ("run-1714557600123", f"run-{int(time.time() * 1000)}"),
        ("http://127.0.0.1:40001/x", "http://127.0.0.1:5002/x"),
        ("/old/work/a.txt", "/new/work/a.txt"),
    ],
    ids=count(),  # The values hold the time, and each worker must collect the same names.
)
def test_a_value_that_varies_matches_and_the_reply_quotes_todays(old, new):
    assert answers(f'{{"at": "x\\n{old}"}}', f'{{"at": "x\\n{new}"}}', f"Use {old}.") == f"Use {new}."


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Refund 40", "Refund 400"),
        ("order 10293847", "order 56473829"),
        ("DE89370400440532013000", "DE02120300000000202051"),
        ("due 2024-05-01", "due 2024-06-01"),
        ("at 10:00", "at 11:30"),
        ("getUserName", "setUserData"),
        ("invoice2024a", "invoice2025b"),
        ("507f1f77bcf86cd799439011", "507f1f77bcf86cd799439012"),
        ("phone 1714557600", "phone 4155550123"),
        (f"{A} owns {B}", f"{B} owns {A}"),
        (f"{A} and {A}", f"{B} and {C}"),
        (f"{A} and {A}", f"{A} and {C}"),
        (f"{A} and {B}", f"{C} and {C}"),
        (f"{A} is open", f"{B} is closed"),
    ],
)
def test_a_real_difference_does_not_match(old, new):
    assert answers(old, new) is None


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        ("0123456789abcdef", 12),
        (string.ascii_letters + string.digits, 24),
        (string.ascii_lowercase + string.digits, 24),
    ],
)
def test_random_ids_of_usual_forms_always_match(alphabet, length):
    random = Random(1)
    pairs = [[f"id_{''.join(random.choices(alphabet, k=length))}" for _ in range(2)] for _ in range(100)]
    assert [answers(old, new, old) for old, new in pairs] == [new for _, new in pairs]


def test_what_the_user_said_never_varies_unless_it_is_ignored():
    assert answers(f"Refund {A}", f"Refund {B}", user_text=f"Refund {B}") is None
    assert answers("took 12 ms", "took 7 ms") is None
    assert answers("T-12, (a)", "T-7, (a)", "T-12, T-123", ignored=[r"(T)-\d+"], user_text="T-7") == "T-7, T-123"


def test_the_difference_names_its_place_and_shows_both_texts():
    tool = {"function": {"name": "get", "description": "Reads."}}
    player = replay((saying("Hi", "x" * 200 + " the case is open"), ModelResponse()))
    with pytest.raises(NotRecordedError) as raised:
        player.answer(saying("Hi", "x" * 200 + " the case is closed", tools=[tool]))
    changed, added, _ = raised.value.difference.splitlines()
    assert changed.startswith('messages[1].content was "…xx') and 'is open" and is now "…' in changed
    assert added == 'tools.get.function.name is new: "get"'


def test_requests_may_come_in_any_order_but_each_reply_is_given_once():
    tools = [{"name": "a"}, {"name": "b"}]
    player = replay(*((saying(text, tools=tools, user="1"), ModelResponse(body=text)) for text in "xy"))
    assert [player.answer(saying(text, tools=tools[::-1], user="2")).body for text in "yx"] == ["y", "x"]
    with pytest.raises(NotRecordedError, match="no reply left"):
        player.answer(saying("x", tools=tools))


def test_a_reply_that_a_fault_cuts_can_be_asked_for_again():
    player = replay((saying("x"), ModelResponse(body="y")))
    assert [player.answer(saying("x"), will_be_cut=cut).body for cut in (True, False)] == ["y", "y"]


@pytest.mark.parametrize("path", [CHAT, "responses", "messages"])
def test_a_stream_that_cuts_a_secret_or_an_id_stores_no_secret_and_replays_with_the_new_id(path):
    calls = [("get", {"id": A, "password": SECRET}), ("put", {"path": "/old/work/a", "id": A})]
    events = [StreamEvent(event) for event in reply_to(path, {}, calls)[1]]
    exchange = saying(A, path=path), ModelResponse(media_type=EVENT_STREAM, events=events)

    def arguments_in(response):
        api = api_for("POST", path)
        return [call.arguments for call in api.read_reply(api.join_stream([e.data for e in response.events])).calls]

    placeholder = Masker([SECRET]).text(SECRET)
    assert arguments_in(record(exchange).exchanges[0].response)[0]["password"] == placeholder
    response = replay(exchange, secrets={placeholder: SECRET}).answer(saying(B, path=path))
    assert arguments_in(response) == [{"id": B, "password": SECRET}, {"path": "/new/work/a", "id": B}]


@pytest.mark.parametrize("path", [CHAT, "responses", "messages"])
def test_a_masked_field_is_not_stored_and_no_tool_gets_its_placeholder(path):
    hide = Anonymizer(Masker(fields=["email"]), {})
    reply = reply_to(path, {}, [("get", {"email": "ann@example.com"})])[0]
    request = request_to(path, {"messages": [reply]})
    recording = ModelRecording(trial="t", run_seed=1, exchanges=[hide.exchange(request, ModelResponse(body=reply))])
    assert b"ann@" not in encode_recording(recording)
    with pytest.raises(NotRecordedError, match="mask_fields"):
        ModelReplay(recording, hide).answer(request)


def test_a_recording_of_format_1_from_llama_cpp_replays_in_all_three_apis():
    recording = read_recording(ROOT / "tests/formats/model-recording-1.json")
    player, replies = ModelReplay(recording, Anonymizer(Masker(), {})), []
    for exchange in recording.exchanges:
        api = api_for(*(target := exchange.target.split()))
        response = player.answer(request_to(target[1], exchange.request))
        replies.append(api.read_reply(response.body or api.join_stream([event.data for event in response.events])))
    assert [reply.usage[:2] for reply in replies] == [(33, 5)] * 5
    assert [reply.text.split()[-1] for reply in replies] == ["assistant", "chatbot", "a", "ready", "SmolLM"]


def test_a_file_holds_each_message_once_and_reads_back_whole(tmp_path):
    recording = record(*((saying(*texts), ModelResponse(body={})) for texts in (["one"], ["one", "two"], ["six"])))
    (path := tmp_path / "1.json").write_bytes(b"\xef\xbb\xbf" + encode_recording(recording).replace(b"\n", b"\r\n"))
    assert path.read_text().count('"one"') == 1 and read_recording(path) == recording


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<<<<<<< HEAD", "not a valid recording"),
        ('{"format": 2}', "Upgrade it"),
        (
            json.dumps(
                {"format": 1, "trial": "t", "run_seed": 1}
                | {"exchanges": [{"target": "", "repeats": {"a": 1}, "request": {}, "response": {}}]}
            ),
            "not a valid recording",
        ),
    ],
)
def test_a_damaged_or_newer_file_is_named(tmp_path, content, message):
    (path := tmp_path / "1.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_recording(path)
