"""The input that all lint checks share, and the conversion of their issues to results."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from toolvet.contract.inventory import Inventory
from toolvet.results import Check, Evidence, Result, Severity
from toolvet.schema import escape
from toolvet.text import clip
from toolvet.trace import Exchange, Sent, exchanges
from toolvet.wire import Event, Json, Message, as_object
from toolvet.wire.revisions import MODERN

MOST_EVIDENCE = 10


class Complaint(NamedTuple):
    """One occurrence of a problem. Issues that differ only in their evidence become one finding."""

    severity: Severity
    message: str
    evidence: Evidence | None = None
    tool: str | None = None


class Text(NamedTuple):
    """A string in a server's declarations that a host may show to the model."""

    text: str
    where: str
    pointer: str
    tool: str | None = None


class Subject:
    """One server's inventory and the messages that were exchanged with it."""

    def __init__(self, server: str, inventory: Inventory, events: Iterable[Event]) -> None:
        self.server = server
        self.inventory = inventory
        self.events = [event for event in events if event.server in (server, None) and _at_server(event)]
        self.modern = inventory.revision in MODERN

    @cached_property
    def received(self) -> list[Sent]:
        return [event for event in self.events if isinstance(event, Sent) and event.sender == "server"]

    @cached_property
    def exchanges(self) -> list[Exchange]:
        """The client's requests, each with its reply."""
        return [exchange for exchange in exchanges(self.events) if exchange.opening.sender == "client"]

    @cached_property
    def tools(self) -> list[tuple[str, Json]]:
        return [(name, tool) for tool in self.inventory.tools if (name := name_of(tool)) is not None]

    @cached_property
    def texts(self) -> list[Text]:
        """Every string that a model may read: descriptions, and also names, defaults, examples and unknown members."""
        inventory = self.inventory
        texts = (
            [Text(inventory.instructions, "the instructions", "")] if isinstance(inventory.instructions, str) else []
        )
        texts += (Text(text, "the server's identity", at) for at, text in _strings(inventory.server_info))
        for name, tool in self.tools:
            texts += (Text(text, "the declaration", at, name) for at, text in _strings(tool))
        for kind, items in self.other_lists.items():
            for item in items:
                texts += (Text(text, f'the {kind} "{name_of(item)}"', at) for at, text in _strings(item))
        return texts

    @property
    def other_lists(self) -> dict[str, list[Json]]:
        inventory = self.inventory
        return {"resource": inventory.resources, "template": inventory.templates, "prompt": inventory.prompts}

    def since(self, revision: str) -> bool:
        """Whether the server's revision is this one or later. Revisions are dates, and so sort as text."""
        return (self.inventory.revision or "") >= revision

    def judge(self, name: str, complaints: Iterable[Complaint], otherwise: str) -> list[Result]:
        """Return one finding for each distinct issue, or a single no-finding result if there are no issues."""
        seen: dict[Complaint, list[Evidence]] = {}
        for complaint in complaints:
            seen.setdefault(complaint._replace(evidence=None), []).extend(filter(None, [complaint.evidence]))
        findings = [
            Check(name, self.server, complaint.tool).finding(complaint.severity, complaint.message, _some(evidence))
            for complaint, evidence in seen.items()
        ]
        return findings or [Check(name, self.server).no_finding(otherwise)]


def name_of(declaration: object) -> str | None:
    name = as_object(declaration).get("name")
    return name if isinstance(name, str) else None


def quote(message: Message, summary: str = "the server sent") -> Evidence:
    # Keep enough text to hold a whole secret, so that masking recognises it. Reports clip it further.
    return Evidence("message", summary, detail=clip(message.raw[:8_000].decode(errors="backslashreplace"), 2_000))


def _at_server(event: Event) -> bool:
    """Whether the event was recorded at the server. A proxy's fault or policy may alter what reaches the client."""
    return getattr(event, "at", None) == "server"


def _some(evidence: list[Evidence]) -> list[Evidence]:
    left = len(evidence) - MOST_EVIDENCE
    return evidence if left <= 0 else [*evidence[:MOST_EVIDENCE], Evidence("count", f"and {left:,} more")]


def _strings(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield pointer, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strings(item, f"{pointer}/{index}")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{pointer}/{escape(key)}", key
            yield from _strings(item, f"{pointer}/{escape(key)}")
