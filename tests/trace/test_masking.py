import json
from base64 import b64encode
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import JSON
from toolvet.core.trace import PLACEHOLDER, Masker

SECRET = 'fake/pass "wörd" 1'


def shape(text):
    return PLACEHOLDER.sub("*", text)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"a {SECRET} b", "a * b"),
        (f"?p={quote(SECRET, safe='')}&q=1", "?p=*&q=1"),
        (b64encode(SECRET.encode()).decode(), "*"),
        (f"use ghp_{'fake' * 9} here", "use * here"),
        (f"id=AKIA{'FAKE' * 4},", "id=*,"),
        ("Authorization: Basic ZmFrZTpmYWtl", "Authorization: Basic *"),
        ("postgres://app:fake-pw@db/x", "postgres://app:*@db/x"),
        ("k\n-----BEGIN PRIVATE KEY-----\nfake\n-----END PRIVATE KEY-----\nend", "k\n*\nend"),
    ],
)
def test_only_the_secret_is_replaced(text, masked):
    assert shape(Masker([SECRET]).text(text)) == masked


@pytest.mark.parametrize(
    "text", ["the bearer of bad news", "task-force-of-twenty-seven-2024-members", "https://example.com:8080/a@b"]
)
def test_ordinary_text_stays(text):
    assert Masker().text(text) == text


def test_a_placeholder_is_stable_for_one_user_and_differs_for_another(monkeypatch, tmp_path):
    first = Masker([SECRET, "other"]).text(SECRET)
    assert first == Masker([SECRET]).text(SECRET) != Masker(["other"]).text("other")
    monkeypatch.setenv("TOOLVET_STATE_DIR", str(tmp_path))
    assert Masker([SECRET]).text(SECRET) != first


@given(JSON, st.booleans(), st.booleans())
def test_a_secret_never_survives_in_a_document(value, ascii_only, nested):
    said = json.dumps({"k": SECRET}, ensure_ascii=ascii_only) if nested else f"x{SECRET}"
    document = json.dumps({"value": value, "said": said, SECRET: 1}, ensure_ascii=ascii_only).encode()
    masked = Masker([SECRET]).document(document)
    assert b"fake/pass" not in masked
    assert json.loads(masked)["value"] == value


def test_a_repeated_key_hides_no_secret():
    assert b"hunter22" not in Masker(["hunter22"]).document(b'{"a":"hunter22","a":1}')


def test_a_clean_document_keeps_its_bytes():
    document = b'{"b": 1.0, "a": "\\u00e9"}'
    assert Masker([SECRET]).document(document) is document


def test_named_fields_are_masked_in_arguments_and_in_json_text():
    content = [{"type": "text", "text": '{"Iban": "XX1", "n": 2}'}]
    masked = Masker(fields=["iban"]).value({"arguments": {"iban": "XX1", "to": "a"}, "content": content})
    assert shape(json.dumps(masked["arguments"])) == '{"iban": "*", "to": "a"}'
    assert shape(masked["content"][0]["text"]) == '{"Iban":"*","n":2}'


def test_hashed_content_keeps_the_protocol_and_can_be_compared():
    masked = Masker(hash_content=True).value({"name": "send", "arguments": {"a": "tea", "b": "tea", "c": 3}})
    assert masked["name"] == "send"
    assert masked["arguments"]["a"] == masked["arguments"]["b"] != masked["arguments"]["c"]
    assert all(PLACEHOLDER.fullmatch(value) for value in masked["arguments"].values())


def test_a_decoy_stays_readable():
    decoy = f"ghp_{'fake' * 9}"
    assert Masker(decoys=[decoy]).text(decoy) == decoy
