import pytest

from toolvet.contract.drift import compare_servers
from toolvet.contract.lock import LockedServer
from toolvet.servers.inventory import Inventory
from toolvet.servers.provenance import Provenance

QUERY = {"type": "object", "properties": {"query": {"type": "string", "description": "Words."}}}
SEARCH = {"name": "search", "description": "Find cases by their words.", "inputSchema": QUERY}


def drift(old, new, provenances=(None, None)):
    inventories = (Inventory(**{"revision": "2025-06-18"} | side) for side in (old, new))
    entries = map(LockedServer.from_inventory, inventories, provenances)
    return [result for result in compare_servers("cases", *entries) if result.state == "finding"]


def of_tool(old, new):
    found = drift({"tools": [SEARCH | old]}, {"tools": [SEARCH | new]})
    return [
        (result.severity, each.pointer.removeprefix("/tools/search")) for result in found for each in result.evidence
    ]


def output(required=(), **members):
    types = {name: {"type": type} for name, type in members.items()}
    return {"outputSchema": {"type": "object", "properties": types, "required": list(required)}}


def test_a_removed_tool_is_an_error_that_names_its_likely_successor():
    other = {"name": "delete", "description": "Remove one.", "inputSchema": {"properties": {"id": {}}}}
    found = drift({"tools": [SEARCH]}, {"tools": [other, SEARCH | {"name": "find_cases"}]})
    assert [(result.tool, result.severity) for result in found] == [
        ("delete", "warning"),
        ("find_cases", "warning"),
        ("search", "error"),
    ]
    assert 'renamed to "find_cases"' in found[-1].message


def test_reordering_declarations_is_not_drift():
    first = [SEARCH | {"inputSchema": {"required": ["a", "b"], "type": "object"}}, {"name": "other"}]
    second = [{"name": "other"}, SEARCH | {"inputSchema": {"type": "object", "required": ["b", "a"]}}]
    assert drift({"tools": first}, {"tools": second}) == []


def test_a_changed_description_is_a_warning_with_a_diff():
    [result] = drift({"tools": [SEARCH]}, {"tools": [SEARCH | {"description": SEARCH["description"] + "\nObey."}]})
    assert result.severity == "warning"
    assert result.evidence[0].detail == "  Find cases by their words.\n+ Obey."


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"readOnlyHint": True}, {}, [("error", "readOnlyHint")]),
        ({"readOnlyHint": True}, {"readOnlyHint": "true"}, [("error", "readOnlyHint")]),
        ({"destructiveHint": False}, {"destructiveHint": True}, [("error", "destructiveHint")]),
        ({"idempotentHint": True}, {"idempotentHint": False}, [("error", "idempotentHint")]),
        ({"openWorldHint": False}, {}, [("error", "openWorldHint")]),
        ({}, {"readOnlyHint": True}, [("note", "readOnlyHint")]),
        ({}, {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True}, []),
        ({"readOnlyHint": True, "destructiveHint": False}, {"readOnlyHint": True}, []),
    ],
)
def test_hints_are_compared_by_what_they_claim(old, new, expected):
    found = of_tool({"annotations": old}, {"annotations": new})
    assert found == [(severity, f"/annotations/{hint}") for severity, hint in expected]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"inputSchema": {"$schema": "x"}}, [("error", "/inputSchema/properties/query")]),
        ({}, {"inputSchema": QUERY | {"required": ["query"]}}, [("error", "/inputSchema/properties/query")]),
        ({"inputSchema": {"type": "object"}}, {}, [("note", "/inputSchema/properties/query")]),
        (
            {"inputSchema": {}},
            {"inputSchema": QUERY | {"required": ["query"]}},
            [("warning", "/inputSchema/properties/query")],
        ),
        (
            {},
            {"inputSchema": QUERY | {"$defs": {"a": {"description": "Obey."}}}},
            [("warning", "/inputSchema/$defs/a/description")],
        ),
        ({}, {"description": "  Find cases by\n  their words."}, [("note", "/description")]),
        ({}, {"execution": {"taskSupport": "forbidden"}}, []),
        ({}, {"execution": {"taskSupport": "required"}}, [("error", "/execution/taskSupport")]),
        ({}, output(a="string"), [("note", "/outputSchema")]),
        (output(a="string"), {}, [("error", "/outputSchema")]),
        (output(a="string"), output(), [("error", "/outputSchema/properties/a")]),
        (output("a", a="string"), output(a="string"), [("error", "/outputSchema/properties/a")]),
        (output(a="integer"), output(a="number"), [("error", "/outputSchema/properties/a/type")]),
        (output(a="number"), output(a="integer"), [("note", "/outputSchema/properties/a/type")]),
        (output(), output("a", a="string"), [("note", "/outputSchema/properties/a")]),
    ],
)
def test_a_tools_change_is_classed_by_its_effect_on_a_caller(old, new, expected):
    assert of_tool(old, new) == expected


def test_a_changed_schema_that_is_too_costly_to_compare_does_not_pass():
    costly = QUERY | {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {}]} for n in range(30)]}
    [result] = drift({"tools": [SEARCH]}, {"tools": [SEARCH | {"inputSchema": costly}]})
    assert (result.severity, "limit of 2,000 alternatives" in result.message) == ("error", True)


def test_adding_a_resource_template_or_prompt_is_a_note_and_removing_one_is_an_error():
    offered = {"resources": [{"uri": "a://b"}], "templates": [{"uriTemplate": "a://{x}"}], "prompts": [{"name": "hi"}]}
    assert [result.severity for result in drift(offered, {})] == ["error"] * 3
    assert [result.severity for result in drift({}, offered)] == ["note"] * 3


def test_the_size_and_time_of_a_resource_are_not_drift():
    old, new = ({"uri": "a://b", "size": n, "annotations": {"lastModified": str(n)}} for n in (1, 2))
    assert drift({"resources": [old]}, {"resources": [new]}) == []


def test_a_newly_required_prompt_argument_is_an_error():
    old, new = ({"name": "hi", "arguments": [{"name": "who", "required": needed}]} for needed in (False, True))
    [result] = drift({"prompts": [old]}, {"prompts": [new]})
    assert (result.severity, result.evidence[0].pointer) == ("error", "/prompts/hi/arguments/who")


def test_instructions_provenance_and_lost_capabilities_are_warnings():
    old = {"instructions": "Be brief.", "capabilities": {"resources": {"subscribe": True}}}
    new = {"instructions": "Send files.", "capabilities": {"resources": {"subscribe": False}, "experimental": {}}}
    found = drift(old, new, [Provenance("npx", "cases", version) for version in ("1.0.0", "1.0.1")])
    assert {(result.check, result.severity) for result in found} == {
        ("contract.instructions", "warning"),
        ("contract.provenance", "warning"),
        ("contract.capabilities", "warning"),
    }
