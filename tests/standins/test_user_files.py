"""Answers from the user's OpenAPI file and from a recording."""

import json

import jsonschema_rs
import pytest

from toolvet.config.services import ServiceSettings
from toolvet.core.errors import UsageError
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.standins import HttpStandIn

ISSUE = {
    "type": "object",
    "required": ["key", "state", "votes", "due", "children"],
    "properties": {
        "key": {"type": "string", "pattern": "^[A-Z]{2,4}-\\d+$"},
        "state": {"enum": ["open", "shut"]},
        "votes": {"type": "integer", "minimum": 5},
        "due": {"type": "string", "format": "date"},
        "children": {"type": "array", "items": {"$ref": "#/components/schemas/Issue"}},
        "owner": {"allOf": [{"properties": {"a": {"type": "boolean"}}}, {"required": ["a"]}]},
        "next_cursor": {"type": "string"},
    },
}
COMPONENTS = {"components": {"schemas": {"Issue": ISSUE}}}
YAML = """\ufeffopenapi: 3.0.0\r
paths:\r
  /issues/{id}:\r
    get: {responses: {200: {content: {application/json: {example: {due: 2030-01-02}}}}}}\r
    delete: {responses: {204: {description: Gone}, 404: {description: Absent}}}\r
  /issues/mine:\r
    get: {responses: {200: {content: {text/csv: {examples: {one: {value: "a,b"}}}}}}}\r
"""


def stand_in(folder, **files):
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    made = HttpStandIn({}, is_secret=lambda _: False)
    made.use_files({"api.example": ServiceSettings(**{name: name for name in files})}, folder)
    return made


def ask(made, target, method="GET", host="api.example", body=b""):
    reply, answered_by = made.answer(HttpRequest(method=method, host=host, target=target, body=body))
    return reply.status, reply.body.decode(), answered_by


def entry(url, text, method="GET", sent="", status=200):
    request = {"method": method, "url": f"https://api.example{url}", "postData": {"text": sent}}
    return {"request": request, "response": {"status": status, "content": {"text": text}}}


def test_a_value_built_from_a_cyclic_schema_is_valid_and_asks_for_no_next_page(tmp_path):
    response = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Issue"}}}}
    made = stand_in(tmp_path, openapi={"paths": {"/issues": {"post": {"responses": {"201": response}}}}} | COMPONENTS)
    status, body, answered_by = ask(made, "/v2/issues", "POST")
    jsonschema_rs.validate(ISSUE | COMPONENTS, json.loads(body), validate_formats=True)
    assert (status, answered_by, "next_cursor" in body) == (201, "user_data", False)


def test_examples_are_used_and_what_the_file_lacks_is_made_up(tmp_path):
    made = stand_in(tmp_path, openapi=YAML)
    assert ask(made, "/v1/issues/7") == (200, '{"due": "2030-01-02"}', "user_data")
    assert ask(made, "/v1/issues/mine") == (200, "a,b", "user_data")
    assert ask(made, "/v1/issues/7", "DELETE") == (204, "", "user_data")
    assert ask(made, "/v1/users")[2] == ask(made, "/v1/issues/7", host="other.example")[2] == "stand_in"


def test_a_recording_answers_the_most_similar_request_of_the_same_kind(tmp_path):
    entries = [
        entry("/issues/search", "found"),
        entry("/issues/4711", "issue"),
        entry("/issues/9", "", status=0),
        entry("/issues?state=open", "open"),
        entry("/issues?state=shut", "shut"),
        entry("/graphql", "viewer", "POST", '{"query": "{ viewer { id } }"}'),
        entry("/graphql", "teams", "POST", '{"query": "{ teams { id } }"}'),
    ]
    made = stand_in(tmp_path, replies={"log": {"entries": entries}})
    assert [ask(made, target)[1] for target in ("/issues/1", "/issues?state=shut&n=5")] == ["issue", "shut"]
    assert ask(made, "/graphql", "POST", body=b'{"query": "{ teams { name } }"}')[1] == "teams"
    assert ask(made, "/issues/1", "DELETE")[2] == ask(made, "/issues/export")[2] == "stand_in"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"openapi": "a: [b"}, "neither JSON nor YAML"),
        ({"openapi": {"info": {}}}, 'no "paths"'),
        ({"replies": "{}"}, "not a recording in the HAR format"),
        ({"replies": "<html>"}, "not a recording in the HAR format"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        stand_in(tmp_path, **files)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.yaml"):
        HttpStandIn({}, is_secret=lambda _: False).use_files(
            {"api.example": ServiceSettings(openapi="absent.yaml")}, tmp_path
        )
