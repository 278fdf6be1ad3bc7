"""A route is a kind of request, such as `GET /issues/*`, with the answer that the stand-in has made up for it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json, as_object
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.operations.bodies import parse_body
from toolvet.servers.operations.vocabulary import words_of
from toolvet.servers.standins.graphql import selection_shape
from toolvet.servers.standins.guesses import guess_kind, names_a_list, signals_trouble
from toolvet.servers.standins.rendering import Situation, render, to_xml, to_xml_rpc
from toolvet.servers.standins.shapes import AnswerShape, Place

_VALUE_SEGMENT = re.compile(rf"(?!v\d+$).*(?:\d|{SAMPLE_WORD}|[/@ ]).*", re.DOTALL)
_RECORD_FIELDS = ("id", "name", "title", "url", "created_at", "updated_at")
_TOKEN_FIELDS = {"access_token": SAMPLE_WORD, "token_type": "Bearer", "expires_in": 3600}
_FINISHED = ("completed", "succeeded", "success", "done", "finished", "COMPLETED", "SUCCEEDED", "ready")
_LIST_KEYS = ("items", "results", "values")
_LISTING_WORDS = frozenset({"list", "search", "query", "find", "all"})
_MAX_ECHO_BYTES = 20_000
_XML_RPC_CALL = re.compile(rb"\s*(?:<\?xml[^>]*>\s*)?<methodCall>\s*<methodName>\s*([\w.:/-]+)")


@dataclass(eq=False)
class Route:
    """The made-up answer to one kind of request."""

    holder: AnswerShape
    """An object whose only field, named "", is the whole answer. With it, the answer has a place like any value."""
    record: AnswerShape | None
    """The record that the route is about, wherever the answer holds it. A GraphQL answer has none."""
    method: str
    words: tuple[str, ...]
    """The fixed parts of the path, and the action."""
    status: int = 200
    encoding: Literal["json", "xml", "text"] = "json"

    @property
    def is_graphql(self) -> bool:
        return self.record is None

    @property
    def top(self) -> Place:
        return Place(self.holder, "", "")

    @property
    def root(self) -> AnswerShape:
        return self.holder.members[""]

    def objects(self) -> list[AnswerShape]:
        """Return every object of the answer, the shallowest first."""
        shapes = (place.shape for place in self.holder.places())
        return list(dict.fromkeys(shape for shape in shapes if shape and shape.kind == "object"))

    def echo(self, request: HttpRequest, is_secret: Callable[[str], bool]) -> None:
        """Copy the request's fields into the record, as a service returns what it stored. Secrets are left out."""
        if self.record is None or self.encoding == "xml" or len(request.body) > _MAX_ECHO_BYTES:
            return
        sent = _payload(request)
        if len(sent) == 1 and (name := next(iter(sent))) in self.root.members and isinstance(sent[name], dict):
            sent = sent[name]  # The record came in the same wrapper that the answer has.
        for name, value in sent.items():
            known = self.record.get(name)
            is_safe = not signals_trouble(name) and not is_secret(json.dumps({name: value}))
            if is_safe and value is not None and not (known and _holds_learnt(known)):
                self.record.put(name, AnswerShape.of(value))

    def advance_status(self) -> None:
        """Give a server that keeps asking another word for a finished job, in case that is what it waits for."""
        for name in ("status", "state") if self.record else ():
            known = self.record and self.record.get(name)
            if self.record and not (known and known.learnt and (known.kind != "string" or known.value)):
                index = _FINISHED.index(known.value) + 1 if known and known.value in _FINISHED else 0
                self.record.put(name, AnswerShape("string", _FINISHED[index % len(_FINISHED)]))

    def reply(self, request: HttpRequest, situation: Situation) -> HttpReply:
        fetches = request.method == "GET" and self.record is not None
        if fetches and situation is Situation.MISSING:
            return HttpReply(b'{"message": "Not Found"}', status=404)
        if self.status == 204 or self.encoding == "text":
            return HttpReply(f"{SAMPLE_WORD} text\n".encode() * (self.status != 204), "text/plain", self.status)
        shape = self.root
        if self.record and fetches and situation in (Situation.BARE_LIST, Situation.EMPTY_LIST):
            shape = AnswerShape("list", members={0: self.record} if situation is Situation.BARE_LIST else {})
        value = render(shape, request.url.removesuffix(request.target), situation)
        if _xml_rpc_method(request):
            return HttpReply(to_xml_rpc(value).encode(errors="replace"), "text/xml", self.status)
        if self.encoding == "xml":
            action = _action(request)
            document = to_xml(f"{action}Response", {f"{action}Result": value} if action else value)
            return HttpReply(document.encode(errors="replace"), "text/xml", self.status)
        if "jsonrpc" in (sent := _payload(request)):
            value = {"jsonrpc": "2.0", "id": sent.get("id"), "result": value}
        return HttpReply(json.dumps(value).encode(), status=self.status)


def looks_like_value(segment: str) -> bool:
    """Tell whether a part of a path is probably an id or an invented argument, and not a fixed word."""
    return _VALUE_SEGMENT.fullmatch(segment) is not None


def route_key(request: HttpRequest) -> str:
    """Return a text that is equal for requests that differ only in their values."""
    path = "/".join("*" if looks_like_value(segment) else segment for segment in request.segments)
    query = _graphql_query(request)
    return f"{request.method} {request.host}/{path} {_action(request)}" + re.sub(r'"[^"]*"', '""', query)


def new_route(request: HttpRequest) -> Route:
    """Make up the first answer to a request, before the server has complained about anything."""
    query, action = _graphql_query(request), _action(request)
    if query and (data := selection_shape(query, _payload(request).get("operationName"))):
        return Route(
            _holder(AnswerShape("object", members={"data": data})), None, request.method, tuple(map(str, data.members))
        )
    words = (
        *(segment for segment in request.segments if not looks_like_value(segment)),
        *filter(None, [action]),
    )
    record = AnswerShape("object", members={name: AnswerShape("string") for name in _RECORD_FIELDS})
    if request.method == "GET":
        record.put("status", AnswerShape("string", _FINISHED[0]))
    if _speaks_xml(request):
        return Route(_holder(record), record, request.method, words, encoding="xml")
    root = AnswerShape(
        "object", members={"ok": AnswerShape("boolean"), "success": AnswerShape("boolean")}, shared=record
    )
    root.members |= _wrappers(request, words, record).members
    if "grant_type" in _payload(request) | request.query:
        root.members |= AnswerShape.of(_TOKEN_FIELDS).members
    return Route(_holder(root), record, request.method, words)


def _wrappers(request: HttpRequest, words: tuple[str, ...], record: AnswerShape) -> AnswerShape:
    """Return the fields under which services commonly put a record, or a list of records."""
    last = words_of(words[-1]) if words else ()
    nouns = [word for word in last if word not in _LISTING_WORDS and word != "json"][-1:]
    ends_in_value = bool(request.segments) and looks_like_value(request.segments[-1])
    is_collection = request.method == "GET" and any(map(names_a_list, nouns))
    is_listing = not ends_in_value and (is_collection or not _LISTING_WORDS.isdisjoint(last))
    if is_listing:
        names = ["data", *_LIST_KEYS, *filter(names_a_list, nouns)]
        lists = AnswerShape("object", members={name: AnswerShape("list", members={0: record}) for name in names})
        lists.put("total", AnswerShape("number"))
        return lists
    singulars = [re.sub("ies$", "y", noun).removesuffix("s") if names_a_list(noun) else noun for noun in nouns]
    names = ["data", *(noun for noun in singulars if guess_kind(noun, "object") == "object")]
    return AnswerShape("object", members={name: record for name in names if not signals_trouble(name)})


def _holder(root: AnswerShape) -> AnswerShape:
    return AnswerShape("object", members={"": root})


def _holds_learnt(shape: AnswerShape) -> bool:
    return shape.learnt or any(place.shape and place.shape.learnt for place in shape.places())


def _payload(request: HttpRequest) -> Json:
    return as_object(parse_body(request.header("Content-Type"), request.body))


def _graphql_query(request: HttpRequest) -> str:
    query: Any = (request.query | _payload(request)).get("query")
    return (
        query
        if isinstance(query, str) and re.match(r"\s*(?:\{|#|query|mutation|fragment)\b.*\{|\s*\{", query, re.S)
        else ""
    )


def _action(request: HttpRequest) -> str:
    """Return the name of the procedure that a request calls, if its path does not tell."""
    fields = request.query | _payload(request)
    named = fields.get("method") if "jsonrpc" in fields else fields.get("Action") or request.query.get("action")
    named = _xml_rpc_method(request) or named
    return request.header("X-Amz-Target").rpartition(".")[2] or (named if isinstance(named, str) else "")


def _xml_rpc_method(request: HttpRequest) -> str:
    call = _XML_RPC_CALL.match(request.body)
    return call[1].decode() if call else ""


def _speaks_xml(request: HttpRequest) -> bool:
    accepted = request.header("Accept") or request.header("Content-Type")
    is_query_protocol = {"Action", "Version"} <= (request.query | _payload(request)).keys()
    return "json" not in accepted and (is_query_protocol or ("xml" in accepted and "html" not in accepted))
