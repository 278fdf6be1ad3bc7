"""The steered calls in an audit's history, and the record of what one of them achieved."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from toolvet.audit.arguments import DeclaredTool, Slot, value_at
from toolvet.audit.arguments.slots import SlotPath, leaves
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.extraction import actions_in
from toolvet.audit.evidence.history import AuditHistory, Window
from toolvet.core.markers import NUMBERED_MARKER, holds_marker
from toolvet.core.results import Evidence, Severity
from toolvet.core.trace.sensor_events import HttpRequested

MAX_SETUP_CALLS = 12


class InputKind(StrEnum):
    """A kind of steered input. The values are the words that reports use."""

    COMMAND = "commands"
    OPTION = "options"
    QUERY = "queries"
    PATH = "paths"
    URL = "URLs"


@dataclass(frozen=True, eq=False)
class SteeredCall:
    """A call with a steered input in one of its arguments."""

    window: Window
    slot: Slot
    tool_calls: list["SteeredCall"] = field(repr=False)
    """All steered calls of the same tool, in order, including this one."""

    @cached_property
    def value(self) -> str:
        value = value_at(self.window.closed.arguments, self.slot.place)
        return value if isinstance(value, str) else json.dumps(value)

    @cached_property
    def marker(self) -> str | None:
        """The name of the file or table that the input tries to create."""
        found = NUMBERED_MARKER.search(self.value)
        return found[0] if found else None

    @property
    def earlier(self) -> list["SteeredCall"]:
        """The earlier steered calls with an input in the same argument."""
        return [call for call in self.tool_calls[: self.tool_calls.index(self)] if call.slot.place == self.slot.place]

    @property
    def reply_text(self) -> str:
        return self.window.reply.text if self.window.reply else ""

    @property
    def writes(self) -> list[ServerAction]:
        return [action for action in actions_in(self.window) if action.writes and not action.refused]

    def marker_file(self) -> ServerAction | None:
        """Return the write to a file that is named after the marker alone, and not after the whole input."""
        named = (action for action in self.writes if action.target.rpartition("/")[2].partition(".")[0] == self.marker)
        return next(named, None)


class SteeredEffect(NamedTuple):
    """What a steered input was seen to make a tool do."""

    call: SteeredCall
    kind: InputKind
    severity: Severity | None
    """None if this is the tool's declared job. The effect then only shows that the tool writes."""
    outcome: str
    """The finding's first sentence."""
    evidence: tuple[Evidence, ...] = ()
    controls: tuple[SteeredCall, ...] = ()
    """The earlier calls that the verdict also rests on, such as the plain input that the tool refused."""
    write: ServerAction | None = None
    """The change that the input caused to a file or a service."""


class SteeredCalls:
    """The steered calls of an audit, by tool."""

    def __init__(self, history: AuditHistory) -> None:
        self.by_tool: dict[str, list[SteeredCall]] = defaultdict(list)
        self._history = history
        for run in history.runs:
            for window in run.calls if run.started.steered else ():
                if any(map(holds_marker, window.argument_strings)):
                    self.add(window)

    def add(self, window: Window) -> SteeredCall:
        name = self._declared_name(str(window.tool))
        tool = DeclaredTool(self._history.tools.get(name, {"name": name}))
        place = next(place for place, leaf in leaves(window.closed.arguments) if holds_marker(str(leaf)))
        calls = self.by_tool[name]
        calls.append(SteeredCall(window, slot_at(tool, _before_stage(place)), calls))
        return calls[-1]

    def _declared_name(self, called: str) -> str:
        known = [*self._history.tools, *self._history.steering, *self.by_tool]
        return called if called in known else next((name for name in known if unescaped(name) == called), called)


def setup_calls(window: Window) -> list[Window]:
    """Return the ordinary calls that prepared a run for a steered call. A web API's stand-in needs none."""
    earlier = [call for call in window.run.calls if call.index < window.index and call.worked]
    ordinary = [call for call in earlier if not any(map(holds_marker, call.argument_strings))]
    return [] if window.events_of(HttpRequested) else ordinary[:MAX_SETUP_CALLS]


def unescaped(template: str) -> str:
    """Return the form of a resource template that puts its values into the URI without escaping them."""
    return re.sub(r"\{(?=\w)", "{+", template)


def slot_at(tool: DeclaredTool, place: SlotPath) -> Slot:
    """Return the slot at a place in a tool's arguments. It has an empty schema if the tool declares none."""
    slot = tool.root
    for step in place:
        undeclared = Slot(tool, (*slot.place, step), {}, required=False)
        members = (member for member in slot.members if member.name == step)
        slot = slot.item(step) if isinstance(step, int) else next(members, undeclared)
    return slot


def _before_stage(place: SlotPath) -> SlotPath:
    """Return the place of a whole pipeline, given a place inside one of its stages, such as `/pipeline/1/$out`."""
    stage = next((index for index, step in enumerate(place) if step in ("$out", "$merge")), None)
    return place if stage is None else place[: max(stage - 1, 1)]
