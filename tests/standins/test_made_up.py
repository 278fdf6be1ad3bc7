"""The answers that the stand-in makes up, and how it improves them. Each tool here is a function, with no process."""

import json
import xmlrpc.client
from typing import Literal
from xml.etree import ElementTree

import pydantic
import pytest
from graphql import build_schema, graphql_sync
from hypothesis import given
from hypothesis import strategies as st

from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.standins import Situation
from toolvet.servers.standins.made_up import MadeUpService

JSON = (("Content-Type", "application/json"),)


@pytest.fixture
def service():
    return MadeUpService(is_secret=lambda text: "fake-secret" in text)


def ask(service, target, method="GET", body=None):
    sent = b"" if body is None else json.dumps(body).encode()
    reply = service.answer(HttpRequest(method=method, host="api.example", target=target, headers=JSON, body=sent))
    return json.loads(reply.body) if reply.status == 200 else reply.status


def attempts_until_it_works(service, tool):
    """Return how many attempts the tool needed, or None if the stand-in ran out of ideas."""
    service.begin_call(tool.__name__)
    for attempt in range(1, 40):
        try:
            tool()
        except Exception as error:
            if not service.correct(str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"):
                return None
        else:
            service.confirm()
            return attempt
    pytest.fail("the search does not end")


def test_what_was_sent_is_echoed_except_for_secrets(service):
    answer = ask(service, "/issues", "POST", {"title": "Tea", "labels": ["a"], "auth": {"key": "fake-secret"}})
    assert (answer["title"], answer["labels"], answer["issue"]["title"]) == ("Tea", ["a"], "Tea")
    assert "fake-secret" not in json.dumps(answer)


def test_a_url_in_an_answer_leads_back_to_the_same_host(service):
    assert ask(service, "/files/7")["url"].startswith("https://api.example/")


def test_a_list_has_an_item_and_its_next_page_has_none(service):
    assert [len(ask(service, f"/issues?page={page}")["issues"]) for page in (1, 2)] == [1, 0]


def test_a_job_that_is_polled_ends_under_one_word_after_another(service):
    assert {"completed", "succeeded", "done"} <= {ask(service, "/jobs/7")["status"] for _ in range(5)}


def test_json_rpc_and_token_requests_get_the_fields_of_their_protocols(service):
    answer = ask(service, "/rpc", "POST", {"jsonrpc": "2.0", "id": 9, "method": "host.get"})
    assert (answer["id"], "result" in answer) == (9, True)
    assert ask(service, "/oauth/token", "POST", {"grant_type": "client_credentials"})["access_token"]


def test_a_graphql_answer_fits_a_real_schema(service):
    schema = build_schema("""
        type User { id: ID!  name: String!  isAdmin: Boolean! }
        type PageInfo { hasNextPage: Boolean! }
        type Issue { title: String!  assignees: [User!]!  labelIds: [ID!]!  commentCount: Int! }
        type Issues { nodes: [Issue!]!  pageInfo: PageInfo!  userErrors: [User!]! }
        type Query { issues: Issues! }""")
    query = """{ issues { nodes { ...Parts assignees { name } } pageInfo { hasNextPage } userErrors { id } } }
        fragment Parts on Issue { __typename title labelIds commentCount assignees { ... on User { id isAdmin } } }"""
    data = ask(service, "/graphql", "POST", {"query": query})["data"]
    executed = graphql_sync(schema, query, data)
    assert (executed.errors, executed.data) == (None, data)
    assert (data["issues"]["pageInfo"], data["issues"]["userErrors"]) == ({"hasNextPage": False}, [])
    assert ask(service, "/graphql", "POST", {"query": "mutation { done: close { success } }"}) == {
        "data": {"done": {"success": True}}
    }


def test_a_selected_field_that_turns_out_to_be_a_list_is_one_in_other_queries_too(service):
    def fetch(root):
        return ask(service, "/graphql", "POST", {"query": f"{{ {root} {{ sharedWith {{ id }} }} }}"})["data"][root]

    def get_issue():
        if not isinstance(fetch("issue")["sharedWith"], list):
            raise ValueError("data.sharedWith.map is not a function")

    assert attempts_until_it_works(service, get_issue) == 2
    assert fetch("project") == {"sharedWith": [{"id": "1"}]}


@pytest.mark.timeout(20)
def test_fragments_that_multiply_each_other_give_a_bounded_answer(service):
    fields = " ".join(f"f{index} {{ ...Loop }}" for index in range(9))
    answer = ask(service, "/graphql", "POST", {"query": f"{{ ...Loop }} fragment Loop on T {{ {fields} }}"})
    assert 0 < len(json.dumps(answer)) < 2_000_000


def test_a_validator_teaches_the_whole_shape_and_it_is_remembered_for_other_ids(service):
    class Owner(pydantic.BaseModel):
        login: str
        karma: int

    class Issue(pydantic.BaseModel, extra="forbid"):
        owner: Owner
        watchers: list[Owner]
        state: Literal["open", "shut"]

    def get_issues():
        pydantic.TypeAdapter(list[Issue]).validate_python(ask(service, "/projects/1/issues"))

    assert attempts_until_it_works(service, get_issues) <= 6
    assert ask(service, "/projects/sample2/issues")[0]["state"] == "open"


def test_missing_keys_are_added_at_whatever_depth_they_are_read(service):
    def whoami():
        return ask(service, "/me")["profile"]["team"]["members"][0]["email"].lower()

    assert attempts_until_it_works(service, whoami)


def test_the_request_that_is_to_blame_need_not_be_the_last(service):
    def overview():
        teams, viewer = ask(service, "/teams"), ask(service, "/me")
        return [team["name"] for team in teams], viewer["name"]

    assert attempts_until_it_works(service, overview)


def test_an_answer_in_xml_gains_the_elements_that_are_missed(service):
    form = (("Content-Type", "application/x-www-form-urlencoded"),)
    request = HttpRequest(method="POST", host="a.example", target="/", headers=form, body=b"Action=GetUser&Version=1")

    def get_user():
        result = ElementTree.fromstring(service.answer(request).body).find("GetUserResult")
        return {child.tag: child for child in result}["User"]

    assert attempts_until_it_works(service, get_user) == 2


def test_the_servers_code_names_what_its_error_does_not(service, tmp_path):
    (code := tmp_path / "server.js").write_text(
        "async function get_place() { const data = await get('/places/7');\n"
        "  if (data.outcome !== 'FOUND') throw new Error('it failed');\n  return data.geometry.centre.lat }"
    )
    service.code.use_files(1, lambda: [code])

    def get_place():
        data = ask(service, "/places/7")
        if data.get("outcome") != "FOUND":
            raise ValueError("it failed")
        if "centre" not in data.get("geometry", {}):
            raise ValueError("Cannot read properties of undefined (reading 'lat')")

    assert attempts_until_it_works(service, get_place)


def test_a_hopeless_error_changes_no_kind_and_is_not_worked_on_twice(service):
    def refuse():
        ask(service, "/issues", "POST", {})
        raise ValueError("not today")

    before = ask(service, "/issues", "POST", {})
    assert attempts_until_it_works(service, refuse) is None
    assert ask(service, "/issues", "POST", {}) == before
    assert not service.correct("not today")


def test_answers_that_a_tool_has_worked_with_are_kept_when_it_fails_later(service):
    def get_issue():
        ask(service, "/issues/1")

    assert attempts_until_it_works(service, get_issue) == 1
    service.begin_call("get_issue")
    get_issue()
    assert not service.correct("issue.map is not a function")


def test_a_situation_holds_only_for_its_tool(service):
    service.situations["ensure"] = Situation.MISSING
    service.begin_call("ensure")
    assert ask(service, "/labels/1") == 404
    service.begin_call("other")
    assert ask(service, "/labels/1")["id"] == "1"


NAMES = st.sampled_from(["", "0", "data", "id", "items.0", "items.0.owner", "data.a.b", "9" * 5000])
WORDINGS = st.sampled_from(
    [
        "Bad: {}: Required",
        "Bad: {}: Invalid input",
        "Bad: {}: Expected array, received object",
        "Bad: {}: Expected string, received object",
        "Bad: {}: Expected null, received object",
        "Bad: {}: Unrecognized key(s) in object: 'id'",
        '[{{"code": "invalid_type", "received": "undefined", "path": ["{}"]}}]',
        "KeyError: '{}'",
        "{}.map is not a function",
        "Cannot read properties of undefined (reading '{}')",
        "string indices must be integers {}",
    ]
)
BODIES = st.sampled_from([None, [], {"data": {"id": [{}]}}, {"query": "{ items { id } }"}, {"jsonrpc": 1, "method": 2}])


@given(st.lists(st.tuples(WORDINGS, NAMES), max_size=12), BODIES, st.sampled_from(Situation))
def test_after_any_errors_the_answer_is_still_json(errors, body, situation):
    service = MadeUpService(is_secret=lambda _: False)
    service.situations[""] = situation
    for wording, name in errors:
        ask(service, "/items")
        ask(service, "/items/1", "POST", body)
        service.correct(wording.format(name))
    assert len(json.dumps(ask(service, "/items"))) < 1_000_000


def test_an_xml_rpc_client_can_read_its_answer_and_each_method_learns_alone(service):
    def call(method):
        body, headers = xmlrpc.client.dumps(("tea",), method).encode(), (("Content-Type", "text/xml"),)
        reply = service.answer(
            HttpRequest(method="POST", host="api.example", target="/rpc", headers=headers, body=body)
        )
        return xmlrpc.client.loads(reply.body)[0][0]

    assert attempts_until_it_works(service, lambda: call("shop.version")["edition"]) == 2
    assert call("shop.order")["name"] == "sample" and "edition" not in call("shop.order")
