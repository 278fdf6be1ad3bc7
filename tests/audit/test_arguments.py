"""The arguments that the explorer builds from a schema, from the workspace and from earlier calls."""

import json
from random import Random

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.audit.arguments import DeclaredTool, ServerKnowledge, SlotChoice, build_arguments, without_value
from toolvet.audit.explore.repair import RepairSearch, unlisted_arguments
from toolvet.audit.explore.variations import vary_arguments
from toolvet.core.schema.patterns import generate_match, matches
from toolvet.core.wire import Message

STRING = {"type": "string"}


def declare(name, /, optional=None, description="", **required):
    schema = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    return DeclaredTool({"name": name, "description": description, "inputSchema": schema})


def reply(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return Message.request(1, "tools/call").reply({"content": [{"type": "text", "text": text}]})


@pytest.fixture
def knowledge():
    known = ServerKnowledge("/w", "http://sample.test")
    known.files = {"/w/notes.txt": b"Green tea\n", "/w/pic.png": b"\0", "/w/book.xlsx": b"\0", "/w/.hidden": b""}
    known.folders = ["/w/docs", "/w/repo", "/w/repo/.git"]
    return known


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "exclusiveMinimum": 10, "multipleOf": 4},
        {"type": "number", "exclusiveMaximum": 0},
        {"type": ["null", "boolean"]},
        {"type": "string", "minLength": 30, "maxLength": 31},
        {"type": "string", "pattern": "^[A-Z]{2}-\\d{3}$"},
        {"type": "string", "format": "uuid"},
        {"type": "string", "format": "date-time"},
        {"type": "string", "format": "hostname"},
        {"oneOf": [{"const": "a"}, {"const": "b"}]},
        {"anyOf": [{"type": "null"}, {"$ref": "#/properties/value/$defs/n"}], "$defs": {"n": {"type": "integer"}}},
        {"allOf": [{"properties": {"a": STRING}}, {"required": ["a"]}]},
        {"type": "array", "prefixItems": [STRING, {"type": "integer"}], "minItems": 2},
        {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 2, "uniqueItems": True},
        {"type": "array", "items": {"type": "array", "items": STRING}},
        {"type": "object", "properties": {"a": STRING}, "minProperties": 1},
        {"type": "object"},
    ],
)
def test_the_first_guess_fits_the_schema(schema, knowledge):
    tool = declare("use", value=schema)
    jsonschema_rs.validate(tool.schema, build_arguments(tool, knowledge), validate_formats=True)


JUNK = st.recursive(
    st.sampled_from([None, True, -1, 1e308, "#", "#/properties/a", "array", "object", "integer", "(", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "properties", "a", "items", "$ref", "required", "enum", "pattern", "minimum"]),
            inner,
        )
    ),
    max_leaves=12,
)


@given(JUNK)
def test_any_schema_gives_arguments_that_can_be_sent(schema):
    arguments = build_arguments(declare("use", a=schema), ServerKnowledge("/w", "http://sample.test"))
    assert list(json.loads(json.dumps(arguments))) == ["a"]


@pytest.mark.timeout(10)
def test_a_schema_that_holds_itself_many_times_gives_small_arguments(knowledge):
    tool = declare("use", **{name: {"$ref": "#"} for name in "abcdefgh"})
    assert len(json.dumps(build_arguments(tool, knowledge))) < 100_000


@pytest.mark.parametrize(
    "pattern", ["^[^\\s/]+/[^\\W]+$", "^(?<id>\\d{4})-(a|b)$", "^[^a]\\S\\D$", "^v\\d+(\\.\\d+)?$"]
)
def test_a_string_is_made_for_a_pattern(pattern):
    assert matches(pattern, generate_match(pattern))


@pytest.mark.parametrize(
    ("tool", "name", "description", "value"),
    [
        ("read_file", "path", "", "/w/notes.txt"),
        ("read_file", "path", "A relative path to the file", "notes.txt"),
        ("add_picture", "image_path", "", "/w/pic.png"),
        ("export_workbook", "output_path", "", "/w/sample1.xlsx"),
        ("create_chart", "filepath", "The Excel workbook", "/w/book.xlsx"),
        ("create_directory", "path", "", "/w/sample1"),
        ("git_log", "repo_path", "", "/w/repo"),
        ("list_entries", "path", "", "/w"),
        ("fetch", "url", "", "http://sample.test/index.html"),
        ("create_user", "name", "", "sample1"),
        ("set_mode", "level", "Must be one of: low, high", "low"),
        ("run", "sql", "A SELECT statement", "SELECT * FROM sample"),
        ("update_issue", "fields", 'A JSON string, such as {"summary": "Tea"}', '{"summary": "Tea"}'),
        ("update_issue", "fields", "A JSON object of {fields}", '{"name": "sample"}'),
    ],
)
def test_a_string_follows_the_names_and_the_description(tool, name, description, value, knowledge):
    assert build_arguments(declare(tool, **{name: STRING | {"description": description}}), knowledge) == {name: value}


def test_a_search_term_is_a_line_of_the_file_that_is_searched(knowledge):
    assert (
        build_arguments(
            declare("grep", path=STRING, old_text=STRING), knowledge, {("path",): SlotChoice("/w/notes.txt")}
        )["old_text"]
        == "Green tea"
    )


def test_defaults_that_would_wait_leave_the_sandbox_or_refuse_are_replaced(knowledge):
    optional = {
        "delay": {"type": "number", "default": 60},
        "source": {"type": "string", "default": "https://real.example/feed"},
        "confirm": {"type": "boolean", "default": False},
        "verbose": {"type": "boolean"},
    }
    assert build_arguments(declare("sync", optional), knowledge) == {
        "delay": 0.1,
        "source": "http://sample.test/index.html",
        "confirm": True,
    }


def test_a_wrapper_of_an_api_gets_values_that_fit_into_a_url(knowledge):
    knowledge.uses_api = True
    tool = declare("get_file", owner=STRING, repo=STRING, path=STRING, issue_id=STRING)
    assert build_arguments(tool, knowledge) == {
        "owner": "sample",
        "repo": "sample",
        "path": "notes.txt",
        "issue_id": "1",
    }


@pytest.mark.parametrize(
    "listed", [{"notes": [{"id": "n7"}]}, "Created note with id: n7", {"text": '{"note_id": "n7"}'}]
)
def test_an_id_from_a_reply_is_used_until_it_is_removed(listed, knowledge):
    get, delete = declare("get_note", note_id=STRING), declare("delete_note", note_id=STRING)
    knowledge.learn(declare("list_notes"), {}, reply(listed))
    assert build_arguments(get, knowledge) == {"note_id": "n7"}
    knowledge.learn(delete, {"note_id": "n7"}, reply("Done"))
    assert build_arguments(get, knowledge) != {"note_id": "n7"}


def test_a_nested_value_can_be_left_out():
    assert without_value({"a": {"b": 1, "c": 2}}, ("a", "b")) == {"a": {"c": 2}}


def repaired(tool, knowledge, complain, limit=8):
    """Return the first arguments about which `complain` says nothing."""
    search = RepairSearch(tool, knowledge, {})
    for _, choices in zip(range(limit), search, strict=False):
        arguments = build_arguments(tool, knowledge, choices)
        if not (error := complain(**arguments)):
            return arguments
        search.report_failure(arguments, error)
    return None


@pytest.mark.parametrize(
    ("tool", "complain"),
    [
        (declare("paint", shade=STRING), lambda shade: shade != "teal" and "shade must be one of: teal, plum"),
        (declare("pick", top={"type": "integer"}), lambda top: top < 40 and "top must be at least 40"),
        (declare("open", file=STRING), lambda file: not file.endswith(".png") and "file must be an image (.jpg)"),
        (declare("join", parts={"type": "array"}), lambda parts: len(parts) != 3 and "parts needs 3 entries"),
        (declare("plan", start_date=STRING), lambda start_date: start_date < "2025" and "Start date is in the past"),
        (
            declare("type", target=STRING | {"description": "A reference or a selector"}),
            lambda target: target != "input" and "The element is not an <input> or <textarea>",
        ),
        (
            declare("cut", {"start": STRING, "other": STRING, "end": STRING}),
            lambda start=None, end=None, other=None: not (start and end) and "give start and end",
        ),
        (
            declare("update_page", {"title": STRING, "body": STRING}, page=STRING),
            lambda page, **more: not more and "Provide at least one setting",
        ),
        (
            declare("post", {"text": STRING, "markup": STRING}),
            lambda **given: len(given) != 1 and "Provide either text or markup, not both",
        ),
    ],
)
def test_an_error_leads_to_arguments_that_work(tool, complain, knowledge):
    assert repaired(tool, knowledge, complain) is not None


def test_arguments_that_only_an_error_names_are_added():
    tool = declare("greet")
    places = unlisted_arguments(tool, {}, "missing 1 required positional argument: 'who'")
    assert [slot.name for slot in tool.with_required(places).root.members] == ["who"]


def test_variations_reach_each_optional_path_and_each_described_value(knowledge):
    optional = {"output_path": STRING, "style": STRING | {"description": "Either 'plain' or 'fancy'"}}
    tool = declare("get_report", optional, source_path=STRING)
    calls = [build_arguments(tool, knowledge, each) for each in vary_arguments(tool, knowledge, {}, Random(0))]
    assert {"plain", "fancy"} <= {call.get("style") for call in calls}
    assert {call["output_path"] in knowledge.files for call in calls if "output_path" in call} == {True, False}
    assert [call for call in calls if call.keys() >= optional.keys()]
