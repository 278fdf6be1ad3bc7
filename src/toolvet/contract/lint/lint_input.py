"""The input that all lint checks share, and the conversion of their issues to results."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from toolvet.core.results import Check, Evidence, Result, Severity
from toolvet.core.schema import escape
from toolvet.core.text import clip
from toolvet.core.trace import Exchange, MessageSent, join_exchanges
from toolvet.core.wire import Event, Json, Message, as_object
from toolvet.core.wire.revisions import MODERN
from toolvet.servers.inventory import Inventory

MAX_EVIDENCE = 10


class LintIssue(NamedTuple):
    """One occurrence of a problem. Issues that differ only in their evidence become one finding."""

    severity: Severity
    message: str
    evidence: Evidence | None = None
    tool: str | None = None


class DeclaredText(NamedTuple):
    """A string in a server's declarations that a host may show to the model."""

    text: str
    where: str
    pointer: str
    tool: str | None = None


class LintInput:
    """One server's inventory and the messages that were exchanged with it."""

    def __init__(self, server: str, inventory: Inventory, events: Iterable[Event]) -> None:
        self.server = server
        self.inventory = inventory
        self.events = [event for event in events if event.server in (server, None) and _is_recorded_at_server(event)]
        self.is_modern = inventory.revision in MODERN

    @cached_property
    def received(self) -> list[MessageSent]:
        return [event for event in self.events if isinstance(event, MessageSent) and event.sender == "server"]

    @cached_property
    def exchanges(self) -> list[Exchange]:
        """The client's requests, each with its reply."""
        return [exchange for exchange in join_exchanges(self.events) if exchange.request_event.sender == "client"]

    @cached_property
    def tools(self) -> list[tuple[str, Json]]:
        return [(name, tool) for tool in self.inventory.tools if (name := declared_name(tool)) is not None]

    @cached_property
    def texts(self) -> list[DeclaredText]:
        """Every string that a model may read: descriptions, and also names, defaults, examples and unknown members."""
        inventory = self.inventory
        texts = (
            [DeclaredText(inventory.instructions, "the instructions", "")]
            if isinstance(inventory.instructions, str)
            else []
        )
        texts += (
            DeclaredText(text, "the server's identity", pointer)
            for pointer, text in _walk_strings(inventory.server_info)
        )
        for name, tool in self.tools:
            texts += (DeclaredText(text, "the declaration", pointer, name) for pointer, text in _walk_strings(tool))
        for kind, items in self.other_lists.items():
            for item in items:
                texts += (
                    DeclaredText(text, f'the {kind} "{declared_name(item)}"', pointer)
                    for pointer, text in _walk_strings(item)
                )
        return texts

    @property
    def other_lists(self) -> dict[str, list[Json]]:
        inventory = self.inventory
        return {"resource": inventory.resources, "template": inventory.templates, "prompt": inventory.prompts}

    def has_revision_at_least(self, revision: str) -> bool:
        """Whether the server's revision is this one or later. Revisions are dates, and so sort as text."""
        return (self.inventory.revision or "") >= revision

    def to_results(self, name: str, issues: Iterable[LintIssue], pass_message: str) -> list[Result]:
        """Return one finding for each distinct issue, or a single no-finding result if there are no issues."""
        evidence_by_issue: dict[LintIssue, list[Evidence]] = {}
        for issue in issues:
            evidence_by_issue.setdefault(issue._replace(evidence=None), []).extend(filter(None, [issue.evidence]))
        findings = [
            Check(name, self.server, issue.tool).finding(issue.severity, issue.message, _limit_evidence(evidence))
            for issue, evidence in evidence_by_issue.items()
        ]
        return findings or [Check(name, self.server).no_finding(pass_message)]


def declared_name(declaration: object) -> str | None:
    name = as_object(declaration).get("name")
    return name if isinstance(name, str) else None


def quote_message(message: Message, summary: str = "the server sent") -> Evidence:
    # Keep enough text to hold a whole secret, so that masking recognises it. Reports clip it further.
    return Evidence("message", summary, detail=clip(message.raw[:8_000].decode(errors="backslashreplace"), 2_000))


def _is_recorded_at_server(event: Event) -> bool:
    """Whether the event was recorded at the server. A proxy's fault or policy may alter what reaches the client."""
    return getattr(event, "at", None) == "server"


def _limit_evidence(evidence: list[Evidence]) -> list[Evidence]:
    omitted = len(evidence) - MAX_EVIDENCE
    return evidence if omitted <= 0 else [*evidence[:MAX_EVIDENCE], Evidence("count", f"and {omitted:,} more")]


def _walk_strings(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield pointer, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk_strings(item, f"{pointer}/{index}")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{pointer}/{escape(key)}", key
            yield from _walk_strings(item, f"{pointer}/{escape(key)}")
