"""The types that all audit checks share: the subject that they examine and the candidate findings that they yield."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.activity import find_doubts
from toolvet.audit.evidence.attribution import Attribution, Occurrence
from toolvet.audit.evidence.history import Window
from toolvet.audit.evidence.service_hosts import ServiceHosts
from toolvet.audit.evidence.service_use import ServiceUse
from toolvet.core.results import Evidence, Severity
from toolvet.core.wire import Json
from toolvet.core.wire.hints import Hints


@dataclass(frozen=True)
class AuditSubject:
    """What a check examines: one tool or, if `tool` is None, the server outside its calls."""

    attribution: Attribution
    tool: str | None

    @property
    def is_content(self) -> bool:
        """Whether this is a resource or a prompt, which is held to the standard of a read-only tool."""
        return self.tool in self.attribution.content_reads

    @cached_property
    def declaration(self) -> Json:
        if self.is_content:
            return {"annotations": {"readOnlyHint": True}}
        return {} if self.tool is None else self.attribution.history.tools.get(self.tool, {})

    @cached_property
    def hints(self) -> Hints:
        return Hints.of(self.declaration)

    @cached_property
    def windows(self) -> list[Window]:
        return self.attribution.windows(self.tool)

    @cached_property
    def actions(self) -> list[Occurrence]:
        return self.attribution.blamed_actions(self.tool) + self.attribution.steered_writes(self.tool)

    @property
    def service_hosts(self) -> ServiceHosts:
        return self.attribution.service_hosts

    @cached_property
    def service_use(self) -> ServiceUse:
        assert self.tool is not None
        return ServiceUse(self.attribution, self.tool)

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        assert self.tool is not None
        return find_doubts(self.attribution, self.tool)

    def describe_actor(self, window: Window) -> str:
        """Return the words that start a sentence about this window: "It", or for example "At start-up, the server"."""
        if self.tool is not None:
            return "It"
        return f"{formatting.PHASE_PHRASES[window.closed.phase].capitalize()}, the server"


@dataclass(frozen=True)
class CandidateFinding:
    """One occurrence of something that a check objects to. Several are merged into one finding."""

    severity: Severity
    kind: str
    """Candidates with the same check, tool and kind count as repetitions of each other."""
    message: str
    evidence: tuple[Evidence, ...] = ()
    window: Window | None = None
    """None if the problem is in a declaration."""

    @classmethod
    def for_action(
        cls, severity: Severity, kind: str, message: str, window: Window, action: ServerAction
    ) -> "CandidateFinding":
        return cls(severity, kind, message, tuple(formatting.action_evidence(action)), window)


@dataclass(frozen=True)
class AuditCheck:
    """One check of the audit: its id, how it finds candidates, and what evidence it needs."""

    name: str
    find_candidates: Callable[[AuditSubject], Iterable[CandidateFinding]]
    no_finding_message: Callable[[AuditSubject], str]
    """Returns the message of the result when there is no candidate finding."""
    needs_sensors: bool = True
    needs_calls: bool = True
    """Whether the tool must have been exercised for the check to report "no finding"."""
    why_untested: Callable[[AuditSubject], str | None] = lambda _: None
    """Returns why the evidence could not have shown a finding, or None if it could have."""
