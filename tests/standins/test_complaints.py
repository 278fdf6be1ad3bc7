"""Errors of languages and validators, as they print them, and what the stand-in reads from each."""

import json

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.servers.standins.complaints import AbsentOwner, BadValue, WrongKind, read_complaints

ABSENT_ID = {"code": "invalid_type", "expected": "number", "received": "undefined", "path": ["user", "id"]}
ZOD_4_ISSUE = {"expected": "string", "code": "invalid_type", "path": ["b"], "message": "received undefined"}
NULL_BRANCH = {"expected": "null", "code": "invalid_type", "path": [], "message": "received object"}


@pytest.mark.parametrize(
    ("error", "first"),
    [
        (f"Invalid input: {json.dumps([ABSENT_ID])}", BadValue(("user", "id"), "number", True)),
        (json.dumps({"error": json.dumps([ABSENT_ID], indent=2)}), BadValue(("user", "id"), "number", True)),
        (
            json.dumps([{"code": "invalid_union", "unionErrors": [{"issues": [ABSENT_ID]}], "path": []}]),
            BadValue(("user", "id"), "number", True),
        ),
        (
            json.dumps([{"code": "invalid_union", "errors": [[NULL_BRANCH], [ZOD_4_ISSUE]], "path": ["a"]}]),
            BadValue(("a", "b"), "string", True),
        ),
        (
            '[{"code": "invalid_value", "values": ["open", "shut"], "path": ["state"]}]',
            BadValue(("state",), value="open"),
        ),
        (
            "Bad: items.0.id: Invalid input: expected number, received string",
            BadValue(("items", 0, "id"), "number", False),
        ),
        ("Invalid arguments: : Expected array, received object", BadValue((), "list", False)),
        ('Validation error: Required at "owner.login"', BadValue(("owner", "login"), None, True)),
        ("✖ Invalid ISO datetime\n  → at due", BadValue(("due",), value="2024-01-15T12:00:00Z")),
        ("state: Invalid enum value. Expected 'open' | 'shut', received '1'", BadValue(("state",), value="open")),
        ("user: Unrecognized key(s) in object: 'ok'", BadValue(("user", "ok"), unwanted=True)),
        ("data/user must have required property 'id'", BadValue(("user", "id"), absent=True)),
        ("data/items must be array", BadValue(("items",), "list", False)),
        ("json: cannot unmarshal object into Go value of type []api.Issue", BadValue((), "list", False)),
        ("cannot unmarshal string into Go struct field Issue.id of type int64", BadValue(("id",), "number", False)),
        ("missing field `owner` at line 1 column 9", BadValue(("owner",), absent=True)),
        ("KeyError('owner')", BadValue(("owner",), absent=True)),
        ("Error executing tool whoami: 'owner'", BadValue(("owner",), absent=True)),
        ("groups.map is not a function", BadValue(("groups",), "list", False)),
        ("(intermediate value).map is not a function", BadValue(("value",), "list", False)),
        ("response.data.rows is not iterable", BadValue(("response", "data", "rows"), "list")),
        ("Cannot read properties of undefined (reading 'login')", AbsentOwner("login")),
        (
            "Cannot destructure property 'id' of 'body.user' as it is undefined.",
            BadValue(("body", "user"), "object", True),
        ),
        ("'str' object has no attribute 'get'", WrongKind("string", "object")),
        ("list indices must be integers or slices, not str", WrongKind("list", "object")),
    ],
)
def test_an_error_is_read(error, first):
    assert read_complaints(error)[0] == first


def test_each_issue_of_pydantic_is_read():
    class Page(pydantic.BaseModel, extra="forbid"):
        owner: str
        labels: list[int]

    with pytest.raises(pydantic.ValidationError) as raised:
        Page.model_validate({"labels": ["a"], "ok": True})
    assert read_complaints(str(raised.value))[:3] == [
        BadValue(("owner",), absent=True),
        BadValue(("labels", 0), "number"),
        BadValue(("ok",), unwanted=True),
    ]


@pytest.mark.parametrize("text", ["a" * 60_000, "a." * 30_000, "Required " * 7000, '[{"code":' * 7000, "a: " * 20_000])
@pytest.mark.timeout(10)
def test_a_huge_error_is_read_quickly(text):
    assert not [each for each in read_complaints(text) if not isinstance(each, BadValue)]


@given(st.recursive(st.none() | st.integers() | st.text(max_size=4), st.lists, max_leaves=6))
def test_an_issue_of_any_form_gives_only_paths_of_keys_and_indexes(junk):
    issue = dict.fromkeys(["code", "path", "errors", "unionErrors", "values", "expected", "message"], junk)
    steps = [step for each in read_complaints(json.dumps([issue])) for step in each.path]
    assert {type(step) for step in steps} <= {str, int}
