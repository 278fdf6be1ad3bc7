"""Forms from schemas, replies and times, without a browser."""

import json
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.ui.display import format_moment
from toolvet.ui.form_values import read_arguments
from toolvet.ui.forms import MAX_FIELDS, build_fields
from toolvet.ui.replies import describe_reply
from toolvet.ui.submissions import FieldError

SCHEMA_WORDS = "type properties items required anyOf oneOf allOf enum const default $ref # object array string null"
REPLY_WORDS = "content contents messages text image resource resource_link data blob uri mimeType result error"
WORDS = st.sampled_from([*SCHEMA_WORDS.split(), *REPLY_WORDS.split()])
ODD_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)
CAT = {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["kind"]}
DOG = {"properties": {"kind": {"const": "dog"}, "name": {"type": "string"}}, "required": ["kind", "name"]}


def read(member, form, required=()):
    return read_arguments({"properties": {"x": member}, "required": list(required)}, form | {"check": "on"})


def count_fields(fields):
    return sum(1 + sum(count_fields(entry.members) for entry in each.inputs) for each in fields)


@pytest.mark.parametrize(
    ("member", "form", "expected"),
    [
        ({}, {"field-0": "42"}, {"x": "42"}),
        ({}, {"field-0": "ignored", "field-0:as": "1", "field-0~1": "42"}, {"x": 42}),
        ({"type": ["integer", "string"]}, {"field-0:as": "1", "field-0~1": "007"}, {"x": "007"}),
        ({"type": "string"}, {"field-0": " "}, {"x": " "}),
        ({"type": "string", "default": "a"}, {"field-0": ""}, {}),
        ({"type": "integer"}, {"field-0": "0"}, {"x": 0}),
        ({"type": "integer"}, {"field-0": " 12345678901234567890123 "}, {"x": 12345678901234567890123}),
        ({"type": "boolean"}, {"field-0": "false"}, {"x": False}),
        ({"type": "array"}, {"field-0:blank": "[]"}, {"x": []}),
        ({"type": "array"}, {"field-0.10": "b", "field-0.2": "a", "field-0.3": ""}, {"x": ["a", "b"]}),
        ({"oneOf": [CAT, DOG]}, {"field-0:as": "1", "field-0~1.1": "Rex"}, {"x": {"kind": "dog", "name": "Rex"}}),
        ({"anyOf": [DOG, {"type": "null"}]}, {}, {}),
        ({"allOf": [CAT, {"properties": {"age": {}}}]}, {"field-0.2": "old"}, {"x": {"kind": "cat", "age": "old"}}),
        ({"type": "string", "pattern": "("}, {"field-0": "a"}, {"x": "a"}),
    ],
)
def test_a_form_sends_what_was_meant(member, form, expected):
    assert json.dumps(read(member, form)) == json.dumps(expected)


@pytest.mark.parametrize(
    ("member", "form", "field_name"),
    [
        ({"type": "string"}, {}, "field-0"),
        ({"type": "number"}, {"field-0": "1,5"}, "field-0"),
        ({"oneOf": [CAT, DOG]}, {"field-0:as": "1"}, "field-0~1.1"),
        ({"type": "array", "items": {"type": "integer"}}, {"field-0.3": "1", "field-0.7": "1.5"}, "field-0.7"),
        ({"type": "object", "additionalProperties": {"type": "string"}}, {"field-0": '{"a": 1}'}, "field-0"),
        ({"type": "string"}, {"json": '{"x": 1}'}, "json"),
        ({"type": "string"}, {"json": "[]"}, "json"),
    ],
)
def test_an_error_names_the_field_that_caused_it(member, form, field_name):
    with pytest.raises(FieldError) as caught:
        read(member, form, required=["x"])
    assert caught.value.field_name == field_name


def test_a_schema_that_refers_to_itself_gives_a_form_of_bounded_size():
    members = {f"child{number}": {"anyOf": [{"$ref": "#"}, {"items": {"$ref": "#"}}]} for number in range(30)}
    fields = build_fields({"properties": members, "allOf": [{"$ref": "#"}] * 10})
    assert len(fields) == 30 and count_fields(fields) < 2 * MAX_FIELDS


@given(ODD_JSON, st.dictionaries(st.sampled_from(["field-0", "field-0.0", "field-0:as", "field-0:blank"]), WORDS))
def test_any_schema_gives_a_form_that_can_be_read_or_refused(member, form):
    try:
        assert read(member, form, required=["x"]).keys() == {"x"}
    except FieldError as error:
        assert error.field_name == "json" or error.field_name.startswith("field-0")


@given(st.sampled_from(["content", "contents", "messages", "structuredContent"]), ODD_JSON)
def test_any_reply_shows_something_and_links_to_no_script(key, value):
    for body in ({"result": {key: value}}, {"error": value}, value):
        parts = describe_reply(body).parts
        assert parts and all(part.url.startswith("data:") for part in parts if part.url)


def test_a_time_is_local_and_names_its_zone(monkeypatch):
    noon = datetime(2026, 1, 15, 12, tzinfo=UTC)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        shown = {format_moment(each) for each in (noon, noon.timestamp(), noon.isoformat())}
    time.tzset()
    assert shown == {"2026-01-15 21:00:00 JST"}
