"""The HTTP headers that mirror a modern request's body, so that gateways need not parse it."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from toolvet.core.wire.message import Json, Message, as_object
from toolvet.core.wire.revisions import META_VERSION

SESSION = "mcp-session-id"
VERSION = "mcp-protocol-version"
PARAM_PREFIX = "mcp-param-"

_NAME_PARAM_BY_METHOD = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_BASE64_VALUE = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_PLAIN_VALUE = re.compile(r"(?:[!-~](?:[ -~]*[!-~])?)?")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def build_headers(request: Message, tool: Json | None = None) -> dict[str, str]:
    """Return the headers that this request must carry, named in lower case. `tool` is the called tool's declaration."""
    return {name: _encode(value) for name, value in _header_values(request, tool).items() if value is not None}


def find_mismatch(request: Message, headers: Mapping[str, str], tool: Json | None = None) -> str | None:
    """Describe how the headers, named in lower case, contradict the request's body. Return None if they agree."""
    for name, value in _header_values(request, tool).items():
        given = headers.get(name)
        if given is None and value is not None:
            return f"the {name} header is missing"
        if given is not None and not _value_matches(given, value):
            return f"the {name} header differs from the body"
    return None


def find_invalid_annotation(tool: Json) -> str | None:
    """Describe what is invalid in a tool's `x-mcp-header` annotations. HTTP clients must drop such a tool."""
    schema = as_object(tool.get("inputSchema"))
    annotated = [parameter for _, parameter in _annotated_parameters(schema)]
    names = [parameter["x-mcp-header"] for parameter in annotated]
    if len(annotated) != _count_annotations(schema):
        return "x-mcp-header is on a schema that is not reached through `properties` alone"
    if not all(isinstance(name, str) and _HEADER_NAME.fullmatch(name) for name in names):
        return "an x-mcp-header is not a valid header name"
    if len({name.lower() for name in names}) < len(names):
        return "two parameters share an x-mcp-header"
    if not all(_is_primitive(parameter.get("type")) for parameter in annotated):
        return "x-mcp-header is on a parameter that is not a string, integer or boolean"
    return None


def _header_values(request: Message, tool: Json | None) -> Json:
    values = {VERSION: request.meta.get(META_VERSION), "mcp-method": request.method}
    if member := _NAME_PARAM_BY_METHOD.get(request.method or ""):
        values["mcp-name"] = request.params.get(member)
    if tool and find_invalid_annotation(tool) is None:
        for path, parameter in _annotated_parameters(as_object(tool.get("inputSchema"))):
            value: Any = request.arguments
            for key in path:
                value = as_object(value).get(key)
            values[PARAM_PREFIX + parameter["x-mcp-header"].lower()] = value
    return values


def _annotated_parameters(schema: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    for name, parameter in as_object(schema.get("properties")).items():
        if "x-mcp-header" in as_object(parameter):
            yield (*path, name), parameter
        yield from _annotated_parameters(as_object(parameter), (*path, name))


def _count_annotations(schema: Any) -> int:
    if isinstance(schema, list):
        return sum(map(_count_annotations, schema))
    total = int("x-mcp-header" in as_object(schema))
    for keyword, value in as_object(schema).items():
        if keyword not in ("const", "default", "enum", "examples"):
            total += _count_annotations(list(as_object(value).values()) if keyword == "properties" else value)
    return total


def _is_primitive(declared: object) -> bool:
    types = [name for name in (declared if isinstance(declared, list) else [declared]) if name != "null"]
    return bool(types) and all(name in ("string", "integer", "boolean") for name in types)


def _to_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _encode(value: object) -> str:
    text = _to_text(value)
    if _PLAIN_VALUE.fullmatch(text) and not _BASE64_VALUE.fullmatch(text):
        return text
    return f"=?base64?{b64encode(text.encode()).decode()}?="


def _value_matches(given: str, value: object) -> bool:
    try:
        text = b64decode(encoded[1], validate=True).decode() if (encoded := _BASE64_VALUE.fullmatch(given)) else given
        return float(text) == value if type(value) in (int, float) else value is not None and text == _to_text(value)
    except ValueError:
        return False
