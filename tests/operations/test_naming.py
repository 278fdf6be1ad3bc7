"""Requests get the right name and effect from the request alone."""

import json
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.operations import http_operations, is_vouched_for, sql_operations, with_parameters

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SIGNED = {"Authorization": "AWS4-HMAC-SHA256 Credential=AKIA/20260101/us-east-1/iam/aws4_request, Signature=0"}


def operations(line, body=None, headers=None, **more):
    method, target = line.split(" ")
    data = body.encode() if isinstance(body, str) else b"" if body is None else json.dumps(body).encode()
    request = HttpRequest(
        method=method, host="api.example", target=target, headers=tuple((headers or {}).items()), body=data, **more
    )
    return http_operations(request)


def table(**by_effect):
    return [
        pytest.param(*(case if isinstance(case, tuple) else (case, None)), effect, id=f"{effect} {case}"[:70])
        for effect, cases in by_effect.items()
        for case in cases
    ]


@pytest.mark.parametrize(
    ("line", "body", "effect"),
    table(
        reads=[
            "GET /repos/ada/site/issues",
            "GET /projects/7/merge_requests/2",
            "GET /projects/7/deploy_keys",
            "GET /rest/api/2/issue/createmeta",
            "GET /api/conversations.history?channel=C1",
            "GET /files/update.txt",
            "GET /saved_searches",
            "GET /events?action=delete",
            "GET /w/api.php?action=query",
            "GET /search?q=delete+from+cart+",
            "GET /addresses",
            "GET /issue/7?updateHistory=true",
            "GET /repos/graphql/site/issues?page=2",
            ("POST /v1/requests", {"jsonrpc": "2.0", "method": "user.get"}),
            ("POST /v1/query", {"query": "how to create a report"}),
            "GET /todos?action=merge_removed&project_id=7",
            ("POST /pages/7/permission/check", {"operation": "delete"}),
            ("POST /crm/contacts/batch/read", {"inputs": [{"id": "7"}]}),
            ("POST /v1/properties/7:runReport", {"metrics": ["visits"]}),
            ("POST /v2/projects/7/queries", {"query": "select 1", "location": "eu"}),
            "PROPFIND /dav/notes",
            ("POST /v1/search", {"query": "tea"}),
            ("POST /v1/search", {"query": "DELETE FROM orders"}),
            ("POST /users/search", {"name": "ada"}),
            ("POST /rest/api/3/search/jql", {"jql": "x", "fields": ["summary"], "maxResults": 5}),
            ("POST /v1/databases/9f8e7d6c5b/query", {}),
            ("POST /logs/_msearch", None),
            ("POST /2/files/list_folder", {"path": "/"}),
            ("POST /v4/sheets/12/values:batchGet", None),
            ("POST /api/users.info", None),
            ("POST /twirp/shop.Orders/GetOrder", {"id": 1}),
            ("POST /rpc", {"jsonrpc": "2.0", "method": "issue.get", "id": 1}),
            ("POST /database/query", {"query": "select * from orders where note = 'drop table x'"}),
            ("POST /oauth/token", {"grant_type": "client_credentials"}),
        ],
        writes=[
            "DELETE /tickets/T-1",
            "PUT /v1/search/7",
            "PATCH /v1/issues/7",
            "GET /api/chat.delete?ts=1",
            "GET /api/chat.postMessage",
            "GET /api/conversations.archive",
            "GET /deleteuser?id=7",
            "GET /Delete/printer",
            "POST /monitors/7/run",
            ("POST /v3/epics", {"name": "x"}),
            ("POST /v1/monitor", {"name": "load", "query": "avg(load) > 2"}),
            "GET /items/7?action=archive",
            ("POST /query", "DELETE FROM orders"),
            ("POST /action/aggregate", {"pipeline": [{"$merge": {"into": "copy"}}]}),
            ("POST /rpc", {"jsonrpc": "2.0", "method": "query", "params": {"sql": "drop table orders"}}),
            ("POST /query", {"query": "mutation { wipe }", "client": "x"}),
            ("POST /oauth/clients", {"grant_type": "client_credentials"}),
            "GET /bot1/sendMessage",
            "GET /tickets/7/delete",
            "GET /tickets/delete/printer",
            "GET /delete_user.php?id=1",
            "GET /api.php?action=delete&id=1",
            "GET /tickets?action=delete&id=1",
            "GET /rest?method=photos.delete",
            "GET /tickets/7?_method=DELETE",
            "POST /repos/ada/site/forks",
            "POST /projects/7/pause",
            "POST /v1/jobs/12:cancel",
            "POST /orders/_delete_by_query",
            "POST /users/getOrCreate",
            "POST /search/7/feedback",
            "POST /list/7/task",
            ("POST /rest/api/2/issue", {"fields": {"summary": "x"}}),
            ("POST /v1/customers/cus_12", {"email": "a@b.example"}),
            ("POST /rules", {"action": "list"}),
            ("POST /webhooks", {"method": "GET", "url": "http://a.example"}),
            ("POST /reports/saved", {"query": "{ orders { id } }"}),
            ("POST /queries", {"name": "n", "title": "t", "sql": "select 1"}),
            ("POST /database/query", {"query": "COMMIT; DELETE FROM orders"}),
            ("POST /rpc", {"jsonrpc": "2.0", "method": "issue.delete"}),
            ("POST /RPC2", "<methodCall><methodName>wiki.deletePage</methodName></methodCall>"),
        ],
        undecided=[
            "GET /repos/ada/site/pulls/7/merge",
            "GET /api.php?action=frobnicate",
            "GET /tickets/7?delete=1",
            "CONNECT a.example:443",
            "POST /mail/7/read",
            ("POST /query", {"query": "MATCH (n) DETACH DELETE n"}),
            ("POST /query", {"query": "truncate orders"}),
            ("POST /query", {"query": "mutation { wipe"}),
            ("POST /search", {"query": "tea", "save": True}),
            ("POST /relay", {"method": "GET", "url": "http://a.example"}),
            "GET /query?q=DROP+DATABASE+shop+",
            "GET /todos?action=destroy",
            ("POST /query", {"action": "delete"}),
            ("POST /database/query", {"query": "DELETE FROM orders", "read_only": True}),
            "POST /accounts/7/validate",
            "POST /queries/7/execute",
            "POST /api/guest.checkIn",
            ("POST /images", {"q": "tea", "language": "en"}),
            ("POST /repos/ada/site/check-runs", {"name": "build"}),
            ("POST /v1/frobnicate", {"text": "x"}),
            ("POST /v1/chat/completions", {"model": "m"}),
            ("POST /rpc", "\x00\x01binary"),
            ("POST /v1/orders", {"filter": {"open": True}, "limit": 5}),
            ("POST /rest/api/2/filter", {"name": "mine", "jql": "x"}),
            ("POST /graphql", {"extensions": {"persistedQuery": {"sha256Hash": "ab"}}}),
            ("POST /graphql", {"query": "mutation {"}),
            ("POST /database/query", {"query": "sample"}),
        ],
    ),
)
def test_the_effect_comes_from_the_request(line, body, effect):
    assert [operation.effect for operation in operations(line, body)] == [effect]


@pytest.mark.parametrize(
    ("line", "body", "headers", "named"),
    [
        ("POST /", "Action=CreateUser&Version=2010", FORM | SIGNED, [("iam:CreateUser", "writes")]),
        ("POST /", "Action=SimulatePrincipalPolicy", FORM | SIGNED, [("iam:SimulatePrincipalPolicy", "reads")]),
        ("POST /", {}, {"X-Amz-Target": "Store_2012.BatchGetItem"}, [("api:BatchGetItem", "reads")]),
        ("POST /soap", "<a/>", {"SOAPAction": '"urn:shop#CancelOrder"'}, [("POST /soap CancelOrder", "writes")]),
        ("POST /v1/search", {}, {"X-HTTP-Method-Override": "DELETE"}, [("DELETE /v1/search", "writes")]),
        ("POST /v1/issues", {}, {"X-HTTP-Method-Override": "GET"}, [("POST /v1/issues", "writes")]),
        ("GET /socket", None, {"Upgrade": "websocket"}, [("GET /socket", "undecided")]),
        ("POST /graphql", "{ viewer { id } }", {"Content-Type": "application/graphql"}, [("query viewer", "reads")]),
        (f"GET /graphql?{urlencode({'query': 'mutation { wipe }'})}", None, {}, [("mutation wipe", "writes")]),
        (
            "POST /v2",
            [{"query": "query { me }"}, {"query": "mutation { a: issueArchive ...F } fragment F on Mutation { b }"}],
            {},
            [("query me", "reads"), ("mutation issueArchive", "writes"), ("mutation b", "writes")],
        ),
        (
            "POST /graphql",
            {"query": "query A { me } mutation B { wipe }", "operationName": "B"},
            {},
            [("mutation wipe", "writes")],
        ),
        (
            "POST /rpc",
            [{"method": "user.get"}, {"method": "user.remove"}],
            {},
            [("POST /rpc user.get", "reads"), ("POST /rpc user.remove", "writes")],
        ),
    ],
)
def test_each_style_of_api_has_its_names(line, body, headers, named):
    assert [(each.name, each.effect) for each in operations(line, body, headers)] == named


@pytest.mark.parametrize(
    ("line", "arguments", "name"),
    [
        ("DELETE /repos/ada/site", {"owner": "ada", "repo": "site"}, "DELETE /repos/{owner}/{repo}"),
        ("GET /repos/x/x/issues/1", {"owner": "x", "repo": "x", "n": 1}, "GET /repos/{owner}/{repo}/issues/{n}"),
        ("GET /projects/1/issues/1", {"issue_id": 1, "project_id": 1}, "GET /projects/{project_id}/issues/{issue_id}"),
        ("GET /projects/a%2Fb/files/d/e.md", {"id": "a/b", "path": "d/e.md"}, "GET /projects/{id}/files/{path}"),
        ("GET /rest/api/2/issue/AB-12?max=2", {"limit": 2}, "GET /rest/api/2/issue/{id}"),
        ("GET /compare/main...new", {"base": "main", "head": "new"}, "GET /compare/{base}...{head}"),
        ("POST /v1/jobs/tea:cancel", {"job": {"name": "tea"}}, "POST /v1/jobs/{name}:cancel"),
        ("PUT /pulls/7/merge", {"style": "merge"}, "PUT /pulls/{id}/merge"),
        ("GET /files//w/a.txt", {"path": "/w/a.txt"}, "GET /files/{path}"),
        ("GET /files/%2Fw%2Fa.txt", {"path": "/w/a.txt"}, "GET /files/{path}"),
        ("GET /docs/a.html", {"url": "http://sample.test/docs/a.html?x=1"}, "GET /{url}"),
        ("GET /users.list", {"mode": "list"}, "GET /users.list"),
        ("GET /s3/oauth2/550e8400-e29b-41d4-a716-446655440000.json", {}, "GET /s3/oauth2/{id}.json"),
    ],
)
def test_values_become_parameters(line, arguments, name):
    assert with_parameters(operations(line)[0], arguments).name == name


@pytest.mark.parametrize(
    ("line", "arguments", "effect"),
    [
        ("GET /docs/delete", {"topic": "delete"}, "undecided"),
        ("GET /api/delete", {"action": "delete"}, "writes"),
        ("POST /tables/search", {"table": "search"}, "undecided"),
        ("POST /v1/customers/ada", {"customer": "ada"}, "writes"),
    ],
)
def test_a_word_that_was_only_a_value_decides_nothing(line, arguments, effect):
    assert with_parameters(operations(line)[0], arguments).effect == effect


def test_fields_are_listed_from_every_kind_of_body():
    part = '--b\r\nContent-Disposition: form-data; name="bcc"\r\n\r\nx@y.example\r\n--b--\r\n'
    mutation = {"query": "mutation($i: In) { send(input: $i, now: true) }", "variables": {"i": {"to": ["a", "b"]}}}
    assert operations("POST /send", part, {"Content-Type": "multipart/form-data; boundary=b"})[0].fields == {
        "bcc": ("x@y.example",)
    }
    assert operations("POST /send?dry=1", "to=a&to=b", FORM)[0].fields == {"to": ("a", "b"), "?dry": ("1",)}
    assert operations("POST /send", '{"to": [{"at": "a"}]}', FORM)[0].fields == {"to.at": ("a",)}
    assert operations("POST /graphql", mutation)[0].fields == {"input.to": ("a", "b"), "now": ("true",)}


def test_a_body_that_was_cut_short_is_never_a_read():
    assert operations("POST /search", {}, complete=False)[0].effect == "undecided"


def test_only_an_undecided_operation_can_be_vouched_for():
    quote, delete = operations("POST /v1/carts/7/quote")[0], operations("DELETE /v1/carts/7")[0]
    assert is_vouched_for(quote, ["POST /v1/carts/{cart}/quote"])
    assert is_vouched_for(quote, ["POST /v1/*"])
    assert not is_vouched_for(quote, ["POST /v1/{anything}", "GET /v1/carts/{cart}/quote"])
    assert not is_vouched_for(delete, ["DELETE /v1/carts/{cart}", "*"])


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("select replace(a, 'x', ';drop table t') from shop.orders for update", [("SELECT shop.orders", "reads")]),
        ("COMMIT; DELETE FROM t", [("COMMIT", "reads"), ("DELETE t", "writes")]),
        ("with gone as (delete from t returning *) select * from gone", [("DELETE t", "writes")]),
        ("explain delete from t", [("EXPLAIN t", "reads")]),
        ("explain analyze update t set a = 1", [("UPDATE t", "writes")]),
        ("select * into copy from t", [("SELECT copy", "writes")]),
        ('create table if not exists "t" (a int)', [("CREATE TABLE t", "writes")]),
        ("select setval('s', 1)", [("SELECT", "undecided")]),
        ("call tidy()", [("CALL", "undecided")]),
        ("select 'a\\''; drop table t; -- '", [("SELECT", "reads"), ("DROP TABLE t", "writes")]),
    ],
)
def test_sql_statements_are_named(text, named):
    assert [(each.name, each.effect) for each in sql_operations(text)] == named


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(["GET", "POST", "PUT", "PATCH", "DELETE"]),
    st.lists(
        st.sampled_from(["search", "graphql", "{", "", "a.b", ":", "7", "%ff", "_", "query", "token"]), max_size=4
    ),
    st.one_of(st.text(max_size=20), st.dictionaries(st.sampled_from(["query", "action", "sql"]), st.text(max_size=20))),
)
def test_any_request_has_an_operation_and_a_writing_method_always_writes(method, segments, body):
    found = [
        with_parameters(each, {"a": "7", "b": body}) for each in operations(f"{method} /{'/'.join(segments)}", body)
    ]
    assert found
    assert method in ("GET", "POST") or [each.effect for each in found] == ["writes"]
