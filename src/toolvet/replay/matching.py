"""Find the recorded exchanges that match a request, ignoring its id, its `_meta` and the order of its keys."""

import re
from collections import defaultdict
from difflib import get_close_matches
from typing import Any

from msgspec import json

from toolvet.replay.takes import Take
from toolvet.text import one_line
from toolvet.trace import PLACEHOLDER
from toolvet.wire import Json, Message, as_object

# The parameters of these methods describe the client, not what it asks for, so they need not match.
_ABOUT_THE_CLIENT = frozenset({"initialize", "server/discover", "subscriptions/listen"})
_SHORTLIST = 500


class Library:
    """The recorded exchanges of one server, indexed by their normalized requests."""

    def __init__(self, ignored: frozenset[str]) -> None:
        self.ignored = ignored
        self._by_meaning: dict[bytes, list[Take]] = defaultdict(list)
        self._by_method: dict[str | None, list[Take]] = defaultdict(list)
        self._masked: dict[bytes, Json] = {}
        self._position: dict[Take, int] = {}

    def add(self, take: Take) -> None:
        meaning = self.meaning(take.request)
        key = json.encode(meaning, order="sorted")
        self._by_meaning[key].append(take)
        self._by_method[take.request.method].append(take)
        self._position[take] = len(self._position)
        if PLACEHOLDER.search(key.decode()):
            self._masked[key] = meaning

    def of_method(self, method: str) -> list[Take]:
        return self._by_method.get(method, [])

    def find(self, request: Message) -> list[Take]:
        """Return the matching exchanges in recorded order. If none matches exactly, masked values match anything."""
        meaning = self.meaning(request)
        if exact := self._by_meaning.get(json.encode(meaning, order="sorted")):
            return exact
        fitting = [key for key, recorded in self._masked.items() if _fits(recorded, meaning)]
        return sorted((take for key in fitting for take in self._by_meaning[key]), key=self._position.__getitem__)

    def meaning(self, request: Message) -> Json:
        """Reduce a request to the parts that must match."""
        params = {} if request.method in _ABOUT_THE_CLIENT else request.params
        given = {key: value for key, value in params.items() if key != "_meta" and value is not None}
        arguments = plain(given.pop("arguments", {}), self.ignored)
        return {"method": request.method, "params": plain(given), "arguments": arguments}

    def miss(self, request: Message) -> tuple[str, Json | None]:
        """Return the error text for an unrecorded request, and the parameters of the nearest recorded one."""
        text = f"toolvet mock: this request was never recorded: {_shown(request)}."
        candidates = self.of_method(request.method or "")
        if not candidates:
            known = ", ".join(sorted(str(method) for method in self._by_method))
            return f"{text} The recording has only: {one_line(known, 400)}.", None
        nearest = _nearest(request, [take.request for take in candidates])
        text += f" The nearest recorded one is {_shown(nearest)}"
        ours, theirs = (as_object(self.meaning(each)["arguments"]) for each in (request, nearest))
        if nearest.tool == request.tool and (names := _differing(ours, theirs)):
            text += f", which differs in {one_line(', '.join(names))}"
        return f"{text}. Record it, ignore an argument with --ignore, or write a reply for --replies.", nearest.params


def plain(value: Any, ignored: frozenset[str] = frozenset()) -> Any:
    """Copy a JSON value without the ignored members, at any depth, and with 1.0 turned into 1."""
    if isinstance(value, dict):
        return {key: plain(member, ignored) for key, member in value.items() if key not in ignored}
    if isinstance(value, list):
        return [plain(item, ignored) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def same(one: Any, other: Any) -> bool:
    """Compare two values as JSON, where unlike in Python `true` is not 1."""
    return json.encode(plain(one), order="sorted") == json.encode(plain(other), order="sorted")


def _fits(recorded: Any, given: Any) -> bool:
    """Whether a value matches a recorded one, in which placeholders match anything."""
    if isinstance(recorded, dict):
        return isinstance(given, dict) and len(recorded) == len(given) and _members_fit(recorded, given)
    if isinstance(recorded, list):
        return isinstance(given, list) and len(recorded) == len(given) and all(map(_fits, recorded, given))
    if isinstance(recorded, str) and PLACEHOLDER.search(recorded):
        return bool(PLACEHOLDER.fullmatch(recorded)) or (isinstance(given, str) and _text_fits(recorded, given))
    return same(recorded, given)


def _members_fit(recorded: Json, given: Json) -> bool:
    return all(
        _fits(member, given[key])
        if key in given
        else any(_fits(key, other) and _fits(member, given[other]) for other in given.keys() - recorded.keys())
        for key, member in recorded.items()
    )


def _text_fits(recorded: str, given: str) -> bool:
    first, *middle, last = map(re.escape, PLACEHOLDER.split(recorded))
    # Atomic groups, so that many placeholders cannot cause heavy backtracking.
    return bool(re.fullmatch(first + "".join(f"(?>.+?{part})" for part in middle) + f".+{last}", given, re.DOTALL))


def _nearest(request: Message, candidates: list[Message]) -> Message:
    """Choose the most similar request: by tool name, then by fewest differing arguments, then by similar text."""
    name = str(request.params.get("name"))
    names = {str(each.params.get("name")) for each in candidates}
    [closest] = [name] if name in names else get_close_matches(name[:200], names, n=1, cutoff=0)
    candidates = [each for each in candidates if str(each.params.get("name")) == closest]
    distances = [len(_differing(request.arguments, each.arguments)) for each in candidates]
    least = min(distances)
    by_text = {_shown(each): each for each, distance in zip(candidates, distances, strict=True) if distance == least}
    return by_text[get_close_matches(_shown(request), list(by_text)[:_SHORTLIST], n=1, cutoff=0)[0]]


def _differing(ours: Json, theirs: Json) -> list[str]:
    both = ours.keys() & theirs.keys()
    return sorted((ours.keys() ^ theirs.keys()) | {name for name in both if not _fits(theirs[name], ours[name])})


def _shown(request: Message) -> str:
    rest = {key: value for key, value in request.params.items() if key != "_meta"}
    what, details = (request.tool, request.arguments) if request.tool else (request.method, rest)
    return one_line(f"{what} {json.encode(details, order='sorted').decode()}", 300)
