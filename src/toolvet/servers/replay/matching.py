"""Find the recorded exchanges that match a request, ignoring its id, its `_meta` and the order of its keys."""

import re
from collections import defaultdict
from difflib import get_close_matches
from typing import Any

from msgspec import json

from toolvet.core.text import one_line
from toolvet.core.trace import PLACEHOLDER
from toolvet.core.wire import Json, Message, as_object
from toolvet.servers.replay.exchanges import RecordedExchange

# The parameters of these methods describe the client, not what it asks for, so they need not match.
_METHODS_IGNORING_PARAMS = frozenset({"initialize", "server/discover", "subscriptions/listen"})
_MAX_CANDIDATES = 500


class ExchangeIndex:
    """The recorded exchanges of one server, indexed by their normalized requests."""

    def __init__(self, ignored: frozenset[str]) -> None:
        self.ignored = ignored
        self._by_request: dict[bytes, list[RecordedExchange]] = defaultdict(list)
        self._by_method: dict[str | None, list[RecordedExchange]] = defaultdict(list)
        self._masked_requests: dict[bytes, Json] = {}
        self._position: dict[RecordedExchange, int] = {}

    def add(self, exchange: RecordedExchange) -> None:
        normalized = self.normalize(exchange.request)
        key = json.encode(normalized, order="sorted")
        self._by_request[key].append(exchange)
        self._by_method[exchange.request.method].append(exchange)
        self._position[exchange] = len(self._position)
        if PLACEHOLDER.search(key.decode()):
            self._masked_requests[key] = normalized

    def of_method(self, method: str) -> list[RecordedExchange]:
        return self._by_method.get(method, [])

    def find(self, request: Message) -> list[RecordedExchange]:
        """Return the matching exchanges in recorded order. If none matches exactly, masked values match anything."""
        normalized = self.normalize(request)
        if exact := self._by_request.get(json.encode(normalized, order="sorted")):
            return exact
        matching = [key for key, recorded in self._masked_requests.items() if _value_matches(recorded, normalized)]
        return sorted(
            (exchange for key in matching for exchange in self._by_request[key]), key=self._position.__getitem__
        )

    def normalize(self, request: Message) -> Json:
        """Reduce a request to the parts that must match."""
        params = {} if request.method in _METHODS_IGNORING_PARAMS else request.params
        given = {key: value for key, value in params.items() if key != "_meta" and value is not None}
        arguments = normalize_json(given.pop("arguments", {}), self.ignored)
        return {"method": request.method, "params": normalize_json(given), "arguments": arguments}

    def has_answers(self, exchange: RecordedExchange, given: list[Json]) -> bool:
        """Whether the client's first answers in the exchange were these."""
        recorded = [exchange.answers[position] for position in sorted(exchange.answers)[: len(given)]]
        return _value_matches([*map(self._normalize_answer, recorded)], [*map(self._normalize_answer, given)])

    def _normalize_answer(self, answer: Json) -> Any:
        return normalize_json({key: answer[key] for key in ("action", "content") if answer.get(key)}, self.ignored)

    def explain_miss(self, request: Message) -> tuple[str, Json | None]:
        """Return the error text for an unrecorded request, and the parameters of the nearest recorded one."""
        text = f"toolvet mock: this request was never recorded: {_describe_request(request)}."
        candidates = self.of_method(request.method or "")
        if not candidates:
            known = ", ".join(sorted(str(method) for method in self._by_method))
            return f"{text} The recording has only: {one_line(known, 400)}.", None
        nearest = _find_nearest(request, [exchange.request for exchange in candidates])
        text += f" The nearest recorded one is {_describe_request(nearest)}"
        given_arguments, recorded_arguments = (
            as_object(self.normalize(each)["arguments"]) for each in (request, nearest)
        )
        if nearest.tool == request.tool and (names := _differing_keys(given_arguments, recorded_arguments)):
            text += f", which differs in {one_line(', '.join(names))}"
        return f"{text}. Record it, ignore an argument with --ignore, or write a reply for --replies.", nearest.params


def normalize_json(value: Any, ignored: frozenset[str] = frozenset()) -> Any:
    """Copy a JSON value without the ignored members, at any depth, and with 1.0 turned into 1."""
    if isinstance(value, dict):
        return {key: normalize_json(member, ignored) for key, member in value.items() if key not in ignored}
    if isinstance(value, list):
        return [normalize_json(item, ignored) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def json_equal(one: Any, other: Any) -> bool:
    """Compare two values as JSON, where unlike in Python `true` is not 1."""
    return json.encode(normalize_json(one), order="sorted") == json.encode(normalize_json(other), order="sorted")


def _value_matches(recorded: Any, given: Any) -> bool:
    """Whether a value matches a recorded one, in which placeholders match anything."""
    if isinstance(recorded, dict):
        return isinstance(given, dict) and len(recorded) == len(given) and _members_match(recorded, given)
    if isinstance(recorded, list):
        return isinstance(given, list) and len(recorded) == len(given) and all(map(_value_matches, recorded, given))
    if isinstance(recorded, str) and PLACEHOLDER.search(recorded):
        return bool(PLACEHOLDER.fullmatch(recorded)) or (isinstance(given, str) and _text_matches(recorded, given))
    return json_equal(recorded, given)


def _members_match(recorded: Json, given: Json) -> bool:
    return all(
        _value_matches(member, given[key])
        if key in given
        else any(
            _value_matches(key, other) and _value_matches(member, given[other])
            for other in given.keys() - recorded.keys()
        )
        for key, member in recorded.items()
    )


def _text_matches(recorded: str, given: str) -> bool:
    first, *middle, last = map(re.escape, PLACEHOLDER.split(recorded))
    # Atomic groups, so that many placeholders cannot cause heavy backtracking.
    return bool(re.fullmatch(first + "".join(f"(?>.+?{part})" for part in middle) + f".+{last}", given, re.DOTALL))


def _find_nearest(request: Message, candidates: list[Message]) -> Message:
    """Choose the most similar request: by tool name, then by fewest differing arguments, then by similar text."""
    name = str(request.params.get("name"))
    names = {str(each.params.get("name")) for each in candidates}
    [closest] = [name] if name in names else get_close_matches(name[:200], names, n=1, cutoff=0)
    candidates = [each for each in candidates if str(each.params.get("name")) == closest]
    distances = [len(_differing_keys(request.arguments, each.arguments)) for each in candidates]
    least = min(distances)
    by_text = {
        _describe_request(each): each for each, distance in zip(candidates, distances, strict=True) if distance == least
    }
    return by_text[get_close_matches(_describe_request(request), list(by_text)[:_MAX_CANDIDATES], n=1, cutoff=0)[0]]


def _differing_keys(given_arguments: Json, recorded_arguments: Json) -> list[str]:
    both = given_arguments.keys() & recorded_arguments.keys()
    return sorted(
        (given_arguments.keys() ^ recorded_arguments.keys())
        | {name for name in both if not _value_matches(recorded_arguments[name], given_arguments[name])}
    )


def _describe_request(request: Message) -> str:
    rest = {key: value for key, value in request.params.items() if key != "_meta"}
    name_or_method, details = (request.tool, request.arguments) if request.tool else (request.method, rest)
    return one_line(f"{name_or_method} {json.encode(details, order='sorted').decode()}", 300)
