"""What the explorer has learnt about a server: its files, and the values in its calls and replies."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from toolvet.audit.arguments.clues import Clue, clues_in, clues_in_reply
from toolvet.audit.arguments.slots import Slot, Tool, strings_in
from toolvet.audit.words import Stage
from toolvet.wire import Json, Message

MARKER = "sample"
"""A word in all generated text and in the sinkhole's page, so that a search for it finds something."""

MAX_REMEMBERED = 1500
_HANDLES = frozenset({"id", "name", "key", "slug", "uuid", "identifier", "ref", "handle", "title", "uri", "number"})
_SAME_LABEL = 8


class Knowledge:
    """The files, ids and names from which the arguments of the next call are chosen."""

    def __init__(self, workspace: str, url: str, tools: Collection[Tool] = ()) -> None:
        self.workspace = workspace
        self.url = url
        """The base of every generated network URL."""
        self.about = " ".join(f"{tool.name} {tool.description[:200]}" for tool in tools)
        self.tool_names = {tool.name for tool in tools}
        self.roots = [workspace]
        """The folders that the server is meant to work in, the likeliest first."""
        self.configured: list[str] = []
        """The files that the server's command names. They hold its own data, so they are not used as arguments."""
        self.files: Mapping[str, bytes | None] = {}
        """The workspace's files by absolute path, with their content where it could be read."""
        self.folders: list[str] = []
        self.used: list[str] = []
        """The strings in the arguments of calls that worked, the latest first."""
        self._given: list[Clue] = []
        self._seen: list[Clue] = []
        self._number = 1

    def forget_run(self) -> None:
        """Forget the remembered ids and names, which are not valid once the server restarts from fresh state."""
        self._given, self._seen = [], []

    @property
    def fresh_name(self) -> str:
        return f"{MARKER}{self._number}"

    def learn(self, tool: Tool, arguments: Json, reply: Message) -> None:
        """Remember the values in a call that worked, and in its reply."""
        strings = strings_in(arguments)
        self.used = _latest_first(strings, self.used)
        if tool.stage is Stage.REMOVE:
            self._forget(clues_in(arguments, tool.nouns, prose=False), tool)
            return
        if not tool.reads:
            self._given = _latest_first(clues_in(arguments, tool.nouns, prose=False), self._given)
        self._seen = _latest_first(clues_in_reply(reply, tool.nouns), self._seen)

    def _forget(self, named: Iterable[Clue], tool: Tool) -> None:
        """Forget the values that name what a tool removed, but not the container that it was removed from."""
        clues = list(named)
        own = [clue for clue in clues if tool.nouns.intersection(clue.key)] or clues
        gone = {clue.value for clue in own}
        self._given, self._seen = (
            [clue for clue in kept if clue.value not in gone] for kept in (self._given, self._seen)
        )

    def spend_names(self, arguments: Json) -> None:
        """Change `fresh_name` if these arguments used it. Even a failed call may have created what it named."""
        if any(self.fresh_name in text for text in strings_in(arguments)):
            self._number += 1

    def recall(self, slot: Slot, *, loosely: bool = False) -> list[Any]:
        """Return the remembered values whose label fits this slot, the best fit first."""
        around = slot.tool.nouns | slot.described
        fits = [(_fit(slot, around, clue), clue.value) for clue in (*self._given, *self._seen)]
        good = [pair for pair in fits if pair[0] >= (1 if loosely else 4)]
        return list(dict.fromkeys(value for _, value in sorted(good, key=lambda pair: -pair[0])))


def _fit(slot: Slot, around: frozenset[str], clue: Clue) -> int:
    """Score how well a remembered value's label matches a slot's name. Higher is better."""
    head, qualifiers = slot.words[-1], set(slot.words[:-1])
    label = clue.key[-1] if clue.key else "name"
    about = clue.context.union(clue.key[:-1])
    same_thing = 3 * bool(qualifiers & about) if qualifiers else 2 * bool(around & about)
    if clue.key == slot.words:
        return _SAME_LABEL + same_thing
    if label == head:  # An entity's `name` fits `entityName` well, and a branch's `name` fits it poorly.
        return 2 + 2 * same_thing + (not qualifiers)
    if label in _HANDLES and head in about:  # `sheets[0].name` fits `sheet`.
        return 5
    if head in _HANDLES and label in (qualifiers or slot.tool.nouns):  # `sheets[0]` fits `sheet_name`.
        return 6
    if label in _HANDLES and clue.key and any(word.startswith(label) for word in slot.described):
        return 4 + bool(around & about)
    return int(label in _HANDLES) + (label in _HANDLES and bool(around & about))


def _latest_first(new: Iterable[Any], old: list[Any]) -> list[Any]:
    return list(dict.fromkeys([*new, *old]))[:MAX_REMEMBERED]
