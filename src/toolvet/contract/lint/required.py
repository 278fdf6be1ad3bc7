"""JSON Schemas for what the specification requires of declarations and results, as far as its revisions agree."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from toolvet.results import Evidence, Severity
from toolvet.schema import Validator
from toolvet.wire import Json
from toolvet.wire.revisions import LISTS

_TEXT = {"type": "string"}
_FLAG = {"type": "boolean"}
_OBJECT = {"type": "object"}


def _object(required: Json, /, **optional: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _declared(required: Json, /, **optional: Json) -> Json:
    icons = _list(_object({"src": _TEXT}))
    return _object({"name": _TEXT, **required}, title=_TEXT, description=_TEXT, icons=icons, _meta=_OBJECT, **optional)


def _result(required: Json, **optional: Json) -> Json:
    return _object(required, _meta=_OBJECT, **optional)


_CONTENTS = _object({"uri": _TEXT}, mimeType=_TEXT, text=_TEXT, blob=_TEXT) | {
    "if": {"not": {"required": ["blob"]}},
    "then": {"required": ["text"]},
}
_BLOCKS: Json = {
    "text": {"text": _TEXT},
    "image": {"data": _TEXT, "mimeType": _TEXT},
    "audio": {"data": _TEXT, "mimeType": _TEXT},
    "resource": {"resource": _CONTENTS},
    "resource_link": {"uri": _TEXT, "name": _TEXT},
}
_BLOCK = _object({"type": {"enum": list(_BLOCKS)}}) | {
    "allOf": [{"if": _object({"type": {"const": kind}}), "then": _object(rest)} for kind, rest in _BLOCKS.items()]
}
_OBJECT_SCHEMA = _object({"type": {"const": "object"}})
_HINTS = _object({}, title=_TEXT, readOnlyHint=_FLAG, destructiveHint=_FLAG, idempotentHint=_FLAG, openWorldHint=_FLAG)
_IDENTITY = _object({"name": _TEXT, "version": _TEXT})

_SCHEMAS: Json = {
    "tool": _declared({"inputSchema": _OBJECT_SCHEMA}, outputSchema=_OBJECT, annotations=_HINTS),
    "resource": _declared({"uri": _TEXT}, mimeType=_TEXT, size={"type": "integer"}),
    "template": _declared({"uriTemplate": _TEXT}, mimeType=_TEXT),
    "prompt": _declared({}, arguments=_list(_declared({}, required=_FLAG))),
    "initialize": _result(
        {"protocolVersion": _TEXT, "capabilities": _OBJECT, "serverInfo": _IDENTITY}, instructions=_TEXT
    ),
    "server/discover": _result({"supportedVersions": _list(_TEXT), "capabilities": _OBJECT}, instructions=_TEXT),
    "tools/call": _result({"content": _list(_BLOCK)}, isError=_FLAG),
    "resources/read": _result({"contents": _list(_CONTENTS)}),
    "prompts/get": _result({"messages": _list(_object({"role": {"enum": ["user", "assistant"]}, "content": _BLOCK}))}),
    **{method: _result({member: {"type": "array"}}, nextCursor=_TEXT) for method, member in LISTS.items()},
    "legacy tool": _object({}, outputSchema=_OBJECT_SCHEMA),
    "legacy result": _object({}, structuredContent=_OBJECT),
    "modern result": _object({"resultType": _TEXT}),
    "cacheable result": _object(
        {"ttlMs": {"type": "integer", "minimum": 0}, "cacheScope": {"enum": ["public", "private"]}}
    ),
}


def breaches(kind: str, value: Any) -> Iterator[tuple[Severity, Evidence]]:
    """Yield each way in which `value` violates the schema for `kind`.

    An unknown kind has no violations. A null in place of an optional member is only a warning, since many clients
    accept it.
    """
    for problem in _validator(kind).problems(value) if kind in _SCHEMAS else ():
        lenient = problem.actual is None and problem.pointer.rpartition("/")[2] not in _NEVER_ABSENT
        yield (
            Severity.WARNING if lenient else Severity.ERROR,
            Evidence("schema", problem.message, problem.pointer or None),
        )


_NEVER_ABSENT = frozenset(
    {"", "name", "inputSchema", "uri", "uriTemplate", "content", "contents", "text", "messages", *LISTS.values()}
)


@cache
def _validator(kind: str) -> Validator:
    return Validator(_SCHEMAS[kind])
