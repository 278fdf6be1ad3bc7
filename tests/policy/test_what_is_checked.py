"""Arguments, URIs and rules in the shapes that are easy to get wrong."""

import pytest

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, DONE, TOOLS, peer, write_policy
from tests.proxy.harness import call, request
from toolvet.config import load
from toolvet.core.results import State
from toolvet.proxy.policy.arguments import ArgumentValidator
from toolvet.proxy.policy.lint import check_policy
from toolvet.servers.inventory import Inventory

ITEM = {"properties": {"id": {}}}
KINDS = {"oneOf": [{"properties": {"kind": {"const": kind}, kind: {}}, "required": ["kind"]} for kind in ("a", "b")]}


@pytest.mark.parametrize(
    ("field", "fits", "does_not_fit", "problem"),
    [
        ({"items": ITEM}, [{"id": 1}], [{"id": 1}, {"admin": 1}], "/x/1/admin"),
        ({"prefixItems": [{}, ITEM]}, [{"any": 1}, {"id": 1}], [{}, {"admin": 1}], "/x/1/admin"),
        (KINDS, {"kind": "a", "a": 1}, {"kind": "a", "b": 1}, "/x/b"),
        (ITEM | {"patternProperties": {r"^x[\w-.]+$": {}}}, {"x-a.b": 1}, {"y": 1}, "/x/y"),
        (ITEM | {"additionalProperties": True}, {"other": 1}, {"ID": 1}, 'could be taken for "id"'),
    ],
)
def test_an_undeclared_field_is_found_at_any_depth(field, fits, does_not_fit, problem):
    validator = ArgumentValidator({"type": "object", "properties": {"x": field}})
    assert validator.find_problem({"x": fits}) is None
    assert problem in validator.find_problem({"x": does_not_fit})


async def test_a_tool_with_a_javascript_pattern_works_and_one_with_a_broken_schema_is_refused(tmp_path):
    schemas = {"look": {"properties": {"name": {"pattern": r"^[\w-.]+$"}}}, "pay": {"$ref": "https://a.example/b"}}
    async with peer(tmp_path, ALL_TOOLS) as harness:
        harness.tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
        assert ground(await harness.exchange(call("look", name="a-b.c"), DONE)) is None
        assert ground(await harness.client.ask(call("look", name="a/b"))) == "schema"
        assert ground(await harness.client.ask(call("pay"))) == "schema"


@pytest.mark.parametrize(
    "uri", ["note://public/../../x", "note://public@evil/x", " note://public/x", "public/x", "file://host/srv/x"]
)
async def test_a_uri_that_servers_read_in_different_ways_is_refused(tmp_path, uri):
    async with peer(tmp_path, {"effect": "allow", "resources": ["note://public*", "file://*"]}) as harness:
        assert ground(await harness.client.ask(request("resources/read", {"uri": uri}))) == "error"


def rule(effect="deny", **keys):
    return {"id": "r", "effect": effect, **keys}


@pytest.mark.parametrize(
    ("rules", "settings", "problem"),
    [
        ([rule(servers=["z"])], {}, 'matches no server with "z"'),
        ([rule(prompts=["s/gret"])], {}, 'matches no prompt with "s/gret"'),
        ([rule(tools=["s/pay"], when='args.to == "eve" && false')], {}, "always false"),
        ([rule(tools=["s/pay"], when='args.too == "eve"')], {}, "reads args.too"),
        ([rule(tools=["s/pay"], when='args.to == "see args.too"')], {}, None),
        ([rule(tools=["s/pay"], when='name == "pay"', prompts=["s/greet"])], {}, None),
        ([], {"identities": {"ann": {"variants": {"s": "other"}}}}, "not defined"),
        ([], {"budgets": {"sums": [{"id": "m", "tools": ["s/pya"], "of": "1", "max": 1}]}}, 'sum "m" matches no tool'),
    ],
)
def test_check_names_what_is_wrong_with_a_policy_and_nothing_else(tmp_path, rules, settings, problem):
    write_policy(tmp_path, *rules, **settings)
    tools = [tool | {"inputSchema": {"type": "object", "properties": {"to": {}}}} for tool in TOOLS]
    report = check_policy(load(tmp_path / "toolvet.yaml"), {"s": Inventory(tools=tools, prompts=[{"name": "greet"}])})
    findings = [result.message for result in report.results if result.state is State.FINDING]
    assert [problem in message for message in findings] == ([True] if problem else [])
