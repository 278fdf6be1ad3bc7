"""The official SDK's header rules serve as the oracle."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound

from toolvet.core.wire import Message, headers
from toolvet.core.wire.revisions import META_VERSION


def tool(**parameters):
    return {"name": "t", "inputSchema": {"type": "object", "properties": parameters}}


def call(name="t", **arguments):
    return Message.request(
        1, "tools/call", {"name": name, "arguments": arguments, "_meta": {META_VERSION: "2026-07-28"}}
    )


REGION = tool(region={"type": "string", "x-mcp-header": "Region"})


@given(st.text() | st.just("=?base64?YQ==?="))
def test_any_value_is_encoded_as_the_sdk_does_and_agrees_with_its_body(text):
    request = call(text, region=text)
    mirrored = headers.build_headers(request, REGION)
    assert mirrored["mcp-name"] == mirrored["mcp-param-region"] == inbound.encode_header_value(text)
    assert headers.find_mismatch(request, mirrored, REGION) is None


def test_a_missing_or_differing_header_is_named():
    request = call(region="eu")
    mirrored = headers.build_headers(request, REGION)
    assert "mcp-name header differs" in headers.find_mismatch(request, mirrored | {"mcp-name": "other"}, REGION)
    assert "mcp-param-region header is missing" in headers.find_mismatch(
        request, headers.build_headers(request), REGION
    )
    assert "mcp-param-region header differs" in headers.find_mismatch(call(), mirrored, REGION)


@pytest.mark.parametrize(
    "declared",
    [
        REGION,
        tool(a={"type": "object", "properties": {"b": {"type": "integer", "x-mcp-header": "B"}}}),
        tool(a={"type": "string", "x-mcp-header": "two words"}),
        tool(a={"type": "string", "x-mcp-header": "X"}, b={"type": "string", "x-mcp-header": "x"}),
        tool(a={"type": "number", "x-mcp-header": "A"}),
        tool(a={"type": "array", "items": {"type": "string", "x-mcp-header": "A"}}),
    ],
)
def test_misuse_is_judged_as_the_sdk_does(declared):
    assert bool(headers.find_invalid_annotation(declared)) == bool(
        inbound.find_invalid_x_mcp_header(declared["inputSchema"])
    )
