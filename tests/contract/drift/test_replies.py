import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.contract.drift import reply_changes
from toolvet.core.wire import Message
from toolvet.servers.replies import MAX_POINTERS, to_locked_reply


def result(*texts, **more):
    content = [{"type": "text", "text": text if isinstance(text, str) else json.dumps(text)} for text in texts]
    return to_locked_reply(Message.of({"id": 1, "result": {"content": content, **more}}))


def rpc_error(code):
    return to_locked_reply(Message.of({"id": 1, "error": {"code": code, "message": "no"}}))


def changes(old, new):
    return [(change.severity, change.pointer) for change in reply_changes(old, new)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"id": "a1", "at": 1.5, "n": 1}, {"n": 2.5, "at": 2, "id": "b2"}),
        ({"rows": [{"a": 1}]}, {"rows": []}),
        ({"rows": []}, {"rows": [{"a": 1}]}),
        ({"next": None}, {"next": "cursor"}),
        ([{"a": 1, "note": "x"}, {"a": 2}], [{"a": 3}]),
        ({"days": {"2026-01-01": 3}}, {"days": {"2026-02-07": 1, "2026-02-08": 2}}),
        ({"days": {"2026-01-01": 3}}, {"days": {}}),
        ({"3f2b8c1e-77aa-4c1d-9e0f-0a1b2c3d4e5f": {"n": 1}}, {"fa2b8c1e-11aa-4c1d-9e0f-0a1b2c3d4e5f": {"n": 2}}),
        ({"files": {"src/a.py": 1, "README.md": 2}}, {"files": {"Makefile": 7}}),
        ({"users": {"ann": {"name": "ann"}}}, {"users": {"bo": {"name": "bo"}}}),
        ({"open_by_owner": {"ann": 1, "bo": 2}}, {"open_by_owner": {"cy": 3}}),
        ({"body": "plain words"}, {"body": '{"by": "chance"}'}),
        ('{"a": 1}\n{"a": 2}', '{\n  "a": 3\n}'),
        ("[{'a': 1}]", "[]"),
        ("[]", "[{'a': 1}]"),
        ("Found 3 cases.", "Nothing today, and in other words."),
    ],
)
def test_values_that_vary_are_not_drift(old, new):
    assert changes(result(old), result(new)) == []


@pytest.mark.parametrize(
    ("old", "new", "pointer"),
    [
        ({"results": []}, {"items": []}, "/text/results"),
        ({"a": [{"b": {"c": 1, "d": 1}}]}, {"a": [{"b": {"c": 1}}]}, "/text/a/*/b/d"),
        ({"a": [{"id": 1}]}, {"a": [{"id": "1"}]}, "/text/a/*/id"),
        ({"a": ["x"]}, {"a": [{"name": "x"}]}, "/text/a/*"),
        ({"a": [1]}, [1], "/text"),
        ({"user": {"id": 1}}, {"account": {"id": 1}}, "/text/user"),
        ({"width": 1, "height": 2}, {"w": 1, "h": 2}, "/text/width"),
        (
            {"who": {"firstName": "a", "lastName": "b"}},
            {"who": {"first_name": "a", "last_name": "b"}},
            "/text/who/lastName",
        ),
        ({"home": {"city": "a"}, "work": {"city": "b"}}, {"home": {"city": "a"}}, "/text/work"),
        ({"sha256": "a", "ipv4": "b", "p95": 1}, {"ipv4": "b", "p95": 1}, "/text/sha256"),
        ({"2026-01-01": {"n": 1}}, {"2026-01-02": {"m": "x"}}, "/text/{*}/n"),
        ({"body": '{"inner": {"n": 1}}'}, {"body": '{"inner": {}}'}, "/text/body/(json)/inner/n"),
        ({"body": '{"n": 1}'}, {"body": {"n": 1}}, "/text/body"),
        (json.dumps('{"twice": 1}'), json.dumps('{"encoded": "x"}'), "/text/twice"),
        ("[{'name': 'a', 'n': None}]", "[{'n': None}]", "/text/*/name"),
        ('Found:\n```json\n{"id": 1}\n```', 'Found:\n```json\n{"id": "x"}\n```', "/text/id"),
        ({"a": 1}, "a is 1", "/content"),
        ({"a": 1}, "{'a': 1}", "/content"),
        ({"a": 1}, "Error: no such case", "/ending"),
        ({"a": 1}, {"error": "no such case"}, "/ending"),
    ],
)
def test_a_breaking_change_is_an_error_at_its_pointer(old, new, pointer):
    assert ("error", pointer) in changes(result(old), result(new))


@pytest.mark.parametrize(
    ("old", "new", "pointer"),
    [
        ({"next": "cursor"}, {"next": None}, "/text/next"),
        ([{"a": 1, "b": 1}], [{"a": 1, "b": 1}, {"a": 1}], "/text/*/b"),
        ({"stock": {"tea": 1, "milk": 2}}, {"stock": {"rice": 1, "salt": 2}}, "/text/stock"),
        ({"ann": {"age": 1}, "bo": {"age": 2}}, {"ann": {"age": 1}, "cy": {"age": 2}}, "/text"),
        ("three cases", {"cases": 3}, "/content"),
    ],
)
def test_what_may_be_data_or_drift_is_a_warning(old, new, pointer):
    assert changes(result(old), result(new)) == [("warning", pointer)]


def test_a_map_with_plain_keys_still_has_the_shape_of_its_values_checked():
    old, new = {"ann": {"age": 1}, "bo": {"age": 2}}, {"cy": {"age": "3"}, "di": {"age": "4"}}
    assert ("error", "/text/{*}/age") in changes(result(old), result(new))


def test_a_change_in_both_the_text_and_the_structured_content_is_reported_once_with_the_rename():
    old, new = ({name: [{"id": 1}], "total": 1} for name in ("results", "items"))
    [change] = reply_changes(result(old, structuredContent=old), result(new, structuredContent=new))
    assert (change.pointer, change.old, change.new) == ("/structuredContent/results", "array", {"items": "array"})
    assert change.summary == 'reply field "results" is gone, probably renamed to "items"'


def test_adding_structured_content_is_a_note_and_removing_it_is_an_error():
    plain, both = result({"a": 1}), result({"a": 1}, structuredContent={"a": 1})
    assert changes(plain, both) == [("note", "/structuredContent")]
    assert changes(both, plain) == [("error", "/structuredContent")]


def test_a_list_sent_as_one_block_for_each_item_may_be_empty():
    full, empty = result({"a": 1}, structuredContent={"result": [{"a": 1}]}), result(structuredContent={"result": []})
    assert changes(full, empty) == changes(empty, full) == []


def test_another_kind_of_content_is_an_error():
    assert ("error", "/content") in changes(result(content=[{"type": "image"}]), result("Saved to a file."))


def test_how_a_call_ends_is_part_of_the_contract():
    worked, refused = result("done"), result("no", isError=True)
    assert changes(worked, refused) == changes(rpc_error(-32603), refused) == [("error", "/ending")]
    assert changes(refused, worked) == [("note", "/ending")]
    assert changes(rpc_error(-32603), rpc_error(-32602)) == [("warning", "/code")]
    assert changes(refused, result("other words", isError=True)) == []


def test_later_samples_reveal_optional_members_nulls_and_maps():
    first = result({"id": 1, "note": "x", "next": "c", "stock": {"tea": 1, "milk": 2}})
    second = result({"id": 2, "next": None, "stock": {"rice": 1}})
    assert changes(first.widen(second), result({"id": 3, "next": None, "stock": {"salt": 5}})) == []
    assert changes(first.widen(second), result({"next": None, "stock": {}})) == [("error", "/text/id")]


def test_nothing_is_compared_below_a_pointer_that_varies():
    old, new = (
        result({"rows": [{"id": 1, "extra": extra}]}).ignore_pointers(["/rows/*/extra"]) for extra in ({"a": 1}, 7)
    )
    assert changes(old, new) == []
    assert changes(old, result({"rows": [{"id": 1}]})) == []


def test_a_huge_shape_loses_its_deepest_levels_and_keeps_the_rest():
    names = [a + b for a in "ghijklmnopq" for b in "ghijklmnopq"]
    wide = result({"total": 1, "tree": dict.fromkeys(names, dict.fromkeys(names, 1))})
    assert len(wide.shape) <= MAX_POINTERS
    assert ("error", "/text/total") in changes(wide, result({"tree": {}}))


KEYS = st.sampled_from(["a", "b", "name", "*", "{*}", "(json)", "a/b", "~", "", "2026-01-01", "x_1"])
DATA = st.recursive(
    st.sampled_from([None, True, 1, "text", "[1]", '{"a": 1}']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@given(st.lists(DATA, min_size=1, max_size=4))
def test_no_sample_breaks_the_shape_that_it_helped_to_make(samples):
    replies = [result({"value": sample}) for sample in samples]
    locked = replies[0]
    for reply in replies[1:]:
        locked = locked.widen(reply)
    assert [change for reply in replies for change in changes(locked, reply) if change[0] != "note"] == []


@given(DATA)
def test_a_shape_holds_no_value_and_detects_a_removed_member(data):
    whole = result({"kept": data, "lost": "s3cr3t"})
    assert "s3cr3t" not in repr(whole)
    assert changes(whole, result({"kept": data})) == [("error", "/text/lost")]
