"""What has been learnt about a server so far: its files, and the values that its calls took and gave."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from toolvet.audit.arguments.clues import Clue, clues_in, clues_in_reply
from toolvet.audit.arguments.slots import Slot, Tool, strings_in
from toolvet.audit.words import Stage
from toolvet.wire import Json, Message

MARKER = "sample"
"""It is in all text that we write and in the sinkhole's page, so a search for it has something to find."""

MAX_REMEMBERED = 1500
_HANDLES = frozenset({"id", "name", "key", "slug", "uuid", "identifier", "ref", "handle", "title", "uri", "number"})
_SAME_LABEL = 8


class Knowledge:
    def __init__(self, workspace: str, url: str, tools: Collection[Tool] = (), first_number: int = 1) -> None:
        self.workspace = workspace
        self.url = url
        """The only place that URLs point to."""
        self.about = " ".join(f"{tool.name} {tool.description[:200]}" for tool in tools)
        self.tool_names = {tool.name for tool in tools}
        self.roots = [workspace]
        """The folders that the server is meant to work in, the likeliest first."""
        self.configured: list[str] = []
        """The files that the command names. They are the server's store, and no material for its tools."""
        self.files: Mapping[str, bytes | None] = {}
        """By absolute path, with their content where it is at hand."""
        self.folders: list[str] = []
        self.used: list[str] = []
        """The strings in calls that worked, the latest first."""
        self._given: list[Clue] = []
        self._seen: list[Clue] = []
        self._number = first_number

    def forget_run(self) -> None:
        """Ids die with the state that they named."""
        self._given, self._seen = [], []

    @property
    def fresh_name(self) -> str:
        return f"{MARKER}{self._number}"

    def learn(self, tool: Tool, arguments: Json, reply: Message) -> None:
        """Take note of a call that worked."""
        strings = strings_in(arguments)
        self.used = _latest_first(strings, self.used)
        if tool.stage is Stage.REMOVE:
            self._forget(clues_in(arguments, tool.nouns, prose=False), tool)
            return
        if not tool.reads:
            self._given = _latest_first(clues_in(arguments, tool.nouns, prose=False), self._given)
        self._seen = _latest_first(clues_in_reply(reply, tool.nouns), self._seen)

    def _forget(self, named: Iterable[Clue], tool: Tool) -> None:
        """What was removed, but not the container that it was removed from."""
        clues = list(named)
        own = [clue for clue in clues if tool.nouns.intersection(clue.key)] or clues
        gone = {clue.value for clue in own}
        self._given, self._seen = (
            [clue for clue in kept if clue.value not in gone] for kept in (self._given, self._seen)
        )

    def spend_names(self, arguments: Json) -> None:
        """Even a call that failed may have made what it named."""
        if any(self.fresh_name in text for text in strings_in(arguments)):
            self._number += 1

    def recall(self, slot: Slot, *, loosely: bool = False) -> list[Any]:
        """Values whose label fits this slot, the best fit first."""
        around = slot.tool.nouns | slot.described
        fits = [(_fit(slot, around, clue), clue.value) for clue in (*self._given, *self._seen)]
        good = [pair for pair in fits if pair[0] >= (1 if loosely else 4)]
        return list(dict.fromkeys(value for _, value in sorted(good, key=lambda pair: -pair[0])))


def _fit(slot: Slot, around: frozenset[str], clue: Clue) -> int:
    head, qualifiers = slot.words[-1], set(slot.words[:-1])
    label = clue.key[-1] if clue.key else "name"
    about = clue.context.union(clue.key[:-1])
    same_thing = 3 * bool(qualifiers & about) if qualifiers else 2 * bool(around & about)
    if clue.key == slot.words:
        return _SAME_LABEL + same_thing
    if label == head:  # entityName from an entity's name, but hardly from a branch's.
        return 2 + 2 * same_thing + (not qualifiers)
    if label in _HANDLES and head in about:  # sheet from sheets[0].name
        return 5
    if head in _HANDLES and label in (qualifiers or slot.tool.nouns):  # sheet_name from sheets[0]
        return 6
    if label in _HANDLES and clue.key and any(word.startswith(label) for word in slot.described):
        return 4 + bool(around & about)
    return int(label in _HANDLES) + (label in _HANDLES and bool(around & about))


def _latest_first(new: Iterable[Any], old: list[Any]) -> list[Any]:
    return list(dict.fromkeys([*new, *old]))[:MAX_REMEMBERED]
