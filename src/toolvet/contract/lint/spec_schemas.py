"""JSON Schemas for what the specification requires of declarations and results, as far as its revisions agree."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from toolvet.core.results import Evidence, Severity
from toolvet.core.schema import Validator
from toolvet.core.wire import Json
from toolvet.core.wire.revisions import LISTS

_STRING = {"type": "string"}
_BOOLEAN = {"type": "boolean"}
_OBJECT = {"type": "object"}


def _object(required: Json, /, **optional: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _declaration(required: Json, /, **optional: Json) -> Json:
    icons = _list(_object({"src": _STRING}))
    return _object(
        {"name": _STRING, **required}, title=_STRING, description=_STRING, icons=icons, _meta=_OBJECT, **optional
    )


def _result(required: Json, **optional: Json) -> Json:
    return _object(required, _meta=_OBJECT, **optional)


_CONTENTS = _object({"uri": _STRING}, mimeType=_STRING, text=_STRING, blob=_STRING) | {
    "if": {"not": {"required": ["blob"]}},
    "then": {"required": ["text"]},
}
_BLOCKS: Json = {
    "text": {"text": _STRING},
    "image": {"data": _STRING, "mimeType": _STRING},
    "audio": {"data": _STRING, "mimeType": _STRING},
    "resource": {"resource": _CONTENTS},
    "resource_link": {"uri": _STRING, "name": _STRING},
}
_BLOCK = _object({"type": {"enum": list(_BLOCKS)}}) | {
    "allOf": [{"if": _object({"type": {"const": kind}}), "then": _object(rest)} for kind, rest in _BLOCKS.items()]
}
_OBJECT_SCHEMA = _object({"type": {"const": "object"}})
_HINTS = _object(
    {}, title=_STRING, readOnlyHint=_BOOLEAN, destructiveHint=_BOOLEAN, idempotentHint=_BOOLEAN, openWorldHint=_BOOLEAN
)
_IDENTITY = _object({"name": _STRING, "version": _STRING})

_SCHEMAS: Json = {
    "tool": _declaration({"inputSchema": _OBJECT_SCHEMA}, outputSchema=_OBJECT, annotations=_HINTS),
    "resource": _declaration({"uri": _STRING}, mimeType=_STRING, size={"type": "integer"}),
    "template": _declaration({"uriTemplate": _STRING}, mimeType=_STRING),
    "prompt": _declaration({}, arguments=_list(_declaration({}, required=_BOOLEAN))),
    "initialize": _result(
        {"protocolVersion": _STRING, "capabilities": _OBJECT, "serverInfo": _IDENTITY}, instructions=_STRING
    ),
    "server/discover": _result({"supportedVersions": _list(_STRING), "capabilities": _OBJECT}, instructions=_STRING),
    "tools/call": _result({"content": _list(_BLOCK)}, isError=_BOOLEAN),
    "resources/read": _result({"contents": _list(_CONTENTS)}),
    "prompts/get": _result({"messages": _list(_object({"role": {"enum": ["user", "assistant"]}, "content": _BLOCK}))}),
    **{method: _result({member: {"type": "array"}}, nextCursor=_STRING) for method, member in LISTS.items()},
    "legacy tool": _object({}, outputSchema=_OBJECT_SCHEMA),
    "legacy result": _object({}, structuredContent=_OBJECT),
    "modern result": _object({"resultType": _STRING}),
    "cacheable result": _object(
        {"ttlMs": {"type": "integer", "minimum": 0}, "cacheScope": {"enum": ["public", "private"]}}
    ),
}


def find_violations(kind: str, value: Any) -> Iterator[tuple[Severity, Evidence]]:
    """Yield each way in which `value` violates the schema for `kind`.

    An unknown kind has no violations. A null in place of an optional member is only a warning, since many clients
    accept it.
    """
    for problem in _validator(kind).problems(value) if kind in _SCHEMAS else ():
        is_optional_null = problem.actual is None and problem.pointer.rpartition("/")[2] not in _REQUIRED_MEMBERS
        yield (
            Severity.WARNING if is_optional_null else Severity.ERROR,
            Evidence("schema", problem.message, problem.pointer or None),
        )


_REQUIRED_MEMBERS = frozenset(
    {"", "name", "inputSchema", "uri", "uriTemplate", "content", "contents", "text", "messages", *LISTS.values()}
)


@cache
def _validator(kind: str) -> Validator:
    return Validator(_SCHEMAS[kind])
