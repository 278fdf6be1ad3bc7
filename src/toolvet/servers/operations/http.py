"""Name the operations in one HTTP request, in whichever style its API is built: REST, GraphQL or RPC."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from toolvet.core.text import clip
from toolvet.core.trace.sensor_events import Operation, OperationEffect
from toolvet.core.wire import Json, as_object
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.operations import vocabulary
from toolvet.servers.operations.actions import action_effect, names_deletion
from toolvet.servers.operations.bodies import leaves, list_fields, parse_body, parse_form
from toolvet.servers.operations.embedded import with_embedded_statements
from toolvet.servers.operations.graphql import graphql_operations
from toolvet.servers.operations.rest import FETCHING_METHODS, path_effect
from toolvet.servers.operations.vocabulary import is_plural, words_of

_OVERRIDE_HEADERS = ("x-http-method-override", "x-http-method", "x-method-override")
_ACTION_HEADER = re.compile(r"soapaction|x-(?:[\w-]+-)?(?:action|operation|rpc-method)")
_ACTION_FIELDS = ("action", "method", "operation", "op", "cmd", "command", "wsfunction", "do")
_ACTION_NAME = re.compile(r"[A-Za-z][\w./-]{1,100}")
_SIGNED_SERVICE = re.compile(r"/([\w-]+)/aws4_request")
_XML_RPC_METHOD = re.compile(rb"<methodName>\s*([^<\s]{1,100})")
_SIGN_IN_PATH = re.compile(r"/(?:o?auth\w*|login|signin|sessions?|\w*token)/?$", re.IGNORECASE)
# At these paths, a named action is what the request asks about.
_ABOUT_ACTIONS = frozenset(
    {"activity", "activities", "audit", "check", "events", "history", "log", "logs", "search", "simulate", "validate"}
)


@dataclass(frozen=True)
class _ParsedRequest:
    """A request with its query and its body as JSON values."""

    sent: HttpRequest
    query: Json
    payload: Any
    """None if the body has no fields."""


def http_operations(sent: HttpRequest) -> tuple[Operation, ...]:
    """Return the operations that a request asks for. There is at least one, and a batch has several."""
    query, payload = parse_form(sent.target.partition("?")[2]), parse_body(sent.header("content-type"), sent.body)
    request = _ParsedRequest(sent, query, payload)
    rest = _rest_operation(request)
    if _method(request) not in {"POST", *FETCHING_METHODS}:
        return (rest,)
    # What follows an upgrade is not made of requests, and the missing part of a body could hold anything.
    if sent.header("upgrade") or (not sent.complete and rest.effect == "reads"):
        return (replace(rest, effect="undecided"),)
    if _signs_in(request):
        return (replace(rest, effect="reads", deletes=False, signs_in=True),)
    if found := _graphql_operations(request, rest):
        return tuple(found)
    content = [query, sent.body.decode(errors="replace") if payload is None else payload]
    return tuple(
        with_embedded_statements(operation, content, sent.method in FETCHING_METHODS)
        for operation in [*_procedure_operations(request, rest)] or [rest]
    )


def _method(request: _ParsedRequest) -> str:
    """Return the method that the service will act on. A header or a field can turn a POST or a GET into another."""
    fields = as_object(request.payload) | request.query
    overrides = (*map(request.sent.header, _OVERRIDE_HEADERS), fields.get("_method"))
    override = next((value.upper() for value in overrides if isinstance(value, str) and value.isalpha()), None)
    # A service that ignores the override acts on the real method, so an override never makes a request harmless.
    return override if override and override not in FETCHING_METHODS | {"OPTIONS"} else request.sent.method.upper()


def _rest_operation(request: _ParsedRequest) -> Operation:
    method, segments = _method(request), [unquote(segment) for segment in request.sent.path.split("/")]
    fields = list_fields(request.payload) | list_fields(request.query, prefix="?")
    effect = path_effect(method, segments, fields)
    return Operation(
        name=f"{method} {clip(request.sent.path, 500)}",
        effect=effect,
        fields=fields,
        deletes=method == "DELETE" or (effect == "writes" and names_deletion(" ".join(segments[-2:]))),
    )


def _signs_in(request: _ParsedRequest) -> bool:
    names = {name.lower() for name in (*as_object(request.payload), *request.query)}
    has_credential = any(not {"password", "secret"}.isdisjoint(words_of(name)) for name in names)
    return ("grant_type" in names or has_credential) and _SIGN_IN_PATH.search(request.sent.path) is not None


def _graphql_operations(request: _ParsedRequest, rest: Operation) -> list[Operation]:
    at_graphql_path = not {"graphql", "gql"}.isdisjoint(words_of(" ".join(request.sent.segments[-2:]).lower()))
    payload = request.payload if request.sent.body else request.query
    if request.sent.header("content-type").startswith("application/graphql") and not isinstance(payload, dict):
        payload = {"query": request.sent.body.decode(errors="replace")}
    elif at_graphql_path and isinstance(upload := as_object(payload).get("operations"), str):
        payload = parse_body("", upload.encode(errors="replace"))
    if at_graphql_path:
        unreadable = [replace(rest, effect="undecided")] if request.sent.body or request.query else []
        in_url = graphql_operations(request.query, at_graphql_path) if request.sent.body else []
        return (graphql_operations(payload, at_graphql_path) or unreadable) + in_url
    found = graphql_operations(payload, at_graphql_path)
    return found if rest.effect != "writes" or any(each.effect == "writes" for each in found) else []


def _procedure_operations(request: _ParsedRequest, rest: Operation) -> Iterator[Operation]:
    """Yield the procedures that a request names in a header or a field."""
    signed = _SIGNED_SERVICE.search(request.sent.header("authorization") + str(request.query.get("X-Amz-Credential")))
    target, parameters = request.sent.header("x-amz-target"), request.query | as_object(request.payload)
    is_query_protocol = request.sent.path == "/" and (signed or "Version" in parameters)
    if isinstance(action := target.rpartition(".")[2] or (is_query_protocol and parameters.get("Action")), str):
        service = signed[1] if signed else request.sent.host.partition(".")[0]
        yield _procedure(rest, f"{service}:{clip(action, 100)}", action, action_effect(action))
        return
    for action in dict.fromkeys(_named_actions(request)):
        if effect := _effect_at_path(request, rest, action):
            yield _procedure(rest, f"{rest.name} {action}", action, effect)


def _procedure(rest: Operation, name: str, action: str, effect: OperationEffect) -> Operation:
    return replace(rest, name=name, effect=effect, deletes=effect == "writes" and names_deletion(action))


def _named_actions(request: _ParsedRequest) -> Iterator[str]:
    calls = request.payload if isinstance(request.payload, list) else [request.payload]
    values = [
        *(value for name, value in request.sent.headers if _ACTION_HEADER.fullmatch(name.lower())),
        *re.findall(r'action="([^"]+)"', request.sent.header("content-type")),
    ]
    values = [re.split(r"[/#:]", value.strip('"'))[-1] for value in values]
    values += [name.decode(errors="replace") for name in _XML_RPC_METHOD.findall(request.sent.body)]
    for source in (request.query, *map(as_object, calls)):
        values += [text for key in source if key.lower() in _ACTION_FIELDS for _, text in leaves(source[key])]
    return (value for value in values if _ACTION_NAME.fullmatch(value))


def _effect_at_path(request: _ParsedRequest, rest: Operation, action: str) -> OperationEffect | None:
    """Return the effect of a named action, or None if the path shows that the field is only data or a filter.

    `POST /rules` with the action "list" creates a rule, and `GET /events?action=delete` lists deletions.
    """
    effect, last = action_effect(action), (words_of(request.sent.path) or ("",))[-1]
    calls = request.payload if isinstance(request.payload, list) else [request.payload]
    if any("jsonrpc" in as_object(call) for call in calls):
        return effect
    if rest.effect != "reads":
        return effect if rest.effect == "undecided" and action not in FETCHING_METHODS else None
    if last in _ABOUT_ACTIONS:
        return None
    if request.sent.method == "POST":
        return "undecided" if effect == "writes" else None
    if not is_plural(last) and last not in vocabulary.RECORD_NOUNS:
        return effect
    if effect != "writes" or words_of(action)[-1].endswith("ed"):
        return None
    # On a collection, an action is a filter unless the request also says which item to act on.
    item_names = {("id",), (last.removesuffix("s"), "id")}
    names_an_item = request.sent.segments[-1].isdigit() or any(words_of(name) in item_names for name in request.query)
    return "writes" if names_an_item else "undecided"
