"""What the explorer has learnt about a server: its files, and the values in its calls and replies."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from toolvet.audit.arguments.labelled_values import LabelledValue, values_in_data, values_in_reply
from toolvet.audit.arguments.slots import DeclaredTool, Slot, strings_in
from toolvet.audit.guesses import word_list
from toolvet.audit.words import ToolStage
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json, Message
from toolvet.servers.standins.catalog import StoredObject

MAX_REMEMBERED = 1500
MAX_INVENTED, MAX_INVENTED_PER_REPLY = 300, 20
_IDENTIFIER_WORDS = frozenset(word_list("arguments", "remembered_identifier"))
_SAME_LABEL_SCORE = 8


class ServerKnowledge:
    """The files, ids and names from which the arguments of the next call are chosen."""

    def __init__(self, workspace: str, url: str, tools: Collection[DeclaredTool] = ()) -> None:
        self.workspace = workspace
        self.url = url
        """The base of every generated network URL."""
        self.tools_text = " ".join(f"{tool.name} {tool.description[:200]}" for tool in tools)
        self.tool_names = {tool.name for tool in tools}
        self.roots = [workspace]
        """The folders that the server is meant to work in, the likeliest first."""
        self.selected_folder: str | None = None
        """The folder that a gate was given. Relative paths probably start there."""
        self.data_files: list[str] = []
        """The files that the server's command names. They hold its own data, so they are not used as arguments."""
        self.files: Mapping[str, bytes | None] = {}
        """The workspace's files by absolute path, with their content where it could be read."""
        self.folders: list[str] = []
        self.catalog: list[StoredObject] = []
        """The tables, collections and keys of the stand-in databases."""
        self.uses_api = False
        """Whether the server has sent requests to an API. If so, a path is probably one of the API's."""
        self.used_strings: list[str] = []
        """The strings in the arguments of calls that worked, the latest first."""
        self._from_arguments: list[LabelledValue] = []
        self._from_replies: list[LabelledValue] = []
        self._invented: list[LabelledValue] = []
        self._name_counter = 1

    def forget_run(self) -> None:
        """Forget the remembered ids and names, which are not valid once the server restarts from fresh state."""
        self._from_arguments, self._from_replies = [], []

    @property
    def fresh_name(self) -> str:
        return f"{SAMPLE_WORD}{self._name_counter}"

    def learn(self, tool: DeclaredTool, arguments: Json, reply: Message, *, invented: bool = False) -> None:
        """Remember the values in a call that worked, and in its reply.

        If a stand-in `invented` the data, nothing was created or removed, and only the reply's values are of use.
        """
        strings = strings_in(arguments)
        self.used_strings = _merge_latest_first(strings, self.used_strings)
        if invented:
            values = values_in_reply(reply, tool.nouns)[:MAX_INVENTED_PER_REPLY]
            self._invented = _merge_latest_first(values, self._invented)[:MAX_INVENTED]
            return
        if tool.stage is ToolStage.REMOVE:
            self._forget_removed(values_in_data(arguments, tool.nouns, search_text=False), tool)
            return
        if not tool.only_reads:
            self._from_arguments = _merge_latest_first(
                values_in_data(arguments, tool.nouns, search_text=False), self._from_arguments
            )
        self._from_replies = _merge_latest_first(values_in_reply(reply, tool.nouns), self._from_replies)

    def _forget_removed(self, argument_values: Iterable[LabelledValue], tool: DeclaredTool) -> None:
        """Forget the values that name what a tool removed, but not the container that it was removed from."""
        values = list(argument_values)
        targets = [known for known in values if tool.nouns.intersection(known.label)] or values
        removed = {known.value for known in targets}
        self._from_arguments, self._from_replies = (
            [known for known in kept if known.value not in removed]
            for kept in (self._from_arguments, self._from_replies)
        )

    def advance_fresh_name(self, arguments: Json) -> None:
        """Change `fresh_name` if these arguments used it. Even a failed call may have created what it named."""
        if any(self.fresh_name in text for text in strings_in(arguments)):
            self._name_counter += 1

    def matching_values(self, slot: Slot, *, loosely: bool = False) -> list[Any]:
        """Return the remembered values whose label fits this slot, the best fit first."""
        slot_context = slot.tool.nouns | slot.description_words
        scored = [
            (_match_score(slot, slot_context, known), known.value)
            for known in (*self._from_arguments, *self._from_replies, *self._invented)
        ]
        good = [pair for pair in scored if pair[0] >= (1 if loosely else 4)]
        return list(dict.fromkeys(value for _, value in sorted(good, key=lambda pair: -pair[0])))


def _match_score(slot: Slot, slot_context: frozenset[str], known: LabelledValue) -> int:
    """Score how well a remembered value's label matches a slot's name. Higher is better."""
    head, qualifiers = slot.words[-1], set(slot.words[:-1])
    label = known.label[-1] if known.label else "name"
    value_context = known.context.union(known.label[:-1])
    context_score = 3 * bool(qualifiers & value_context) if qualifiers else 2 * bool(slot_context & value_context)
    if known.label == slot.words:
        return _SAME_LABEL_SCORE + context_score
    if label == head:  # An entity's `name` fits `entityName` well, and a branch's `name` fits it poorly.
        return 2 + 2 * context_score + (not qualifiers)
    if label in _IDENTIFIER_WORDS and head in value_context:  # `sheets[0].name` fits `sheet`.
        return 5
    if head in _IDENTIFIER_WORDS and label in (qualifiers or slot.tool.nouns):  # `sheets[0]` fits `sheet_name`.
        return 6
    if label in _IDENTIFIER_WORDS and known.label and any(word.startswith(label) for word in slot.description_words):
        return 4 + bool(slot_context & value_context)
    return int(label in _IDENTIFIER_WORDS) + (label in _IDENTIFIER_WORDS and bool(slot_context & value_context))


def _merge_latest_first(new: Iterable[Any], old: list[Any]) -> list[Any]:
    return list(dict.fromkeys([*new, *old]))[:MAX_REMEMBERED]
