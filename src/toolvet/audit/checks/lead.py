"""What the checks have in common: what they look at, and what they give back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from toolvet.audit.evidence import exhibits
from toolvet.audit.evidence.act import Act
from toolvet.audit.evidence.conduct import Conduct, Deed
from toolvet.audit.evidence.history import Window
from toolvet.results import Evidence, Severity
from toolvet.wire import Json
from toolvet.wire.hints import Hints


@dataclass(frozen=True)
class Subject:
    """One tool, or with no tool the server between calls."""

    conduct: Conduct
    tool: str | None

    @cached_property
    def declaration(self) -> Json:
        return {} if self.tool is None else self.conduct.history.tools.get(self.tool, {})

    @cached_property
    def hints(self) -> Hints:
        return Hints.of(self.declaration)

    @cached_property
    def windows(self) -> list[Window]:
        return self.conduct.windows(self.tool)

    @cached_property
    def deeds(self) -> list[Deed]:
        return self.conduct.deeds(self.tool)

    def who(self, window: Window) -> str:
        """The start of a sentence about what happened in this window."""
        if self.tool is not None:
            return "It"
        return f"{exhibits.WHEN[window.closed.phase].capitalize()}, the server"


@dataclass(frozen=True)
class Lead:
    """One sighting of something that a check objects to."""

    severity: Severity
    kind: str
    """Sightings of one kind by one check on one tool repeat each other."""
    message: str
    evidence: tuple[Evidence, ...] = ()
    window: Window | None = None
    """None where it lies in a declaration."""

    @classmethod
    def of(cls, severity: Severity, kind: str, message: str, window: Window, act: Act) -> "Lead":
        return cls(severity, kind, message, tuple(exhibits.of_act(act)), window)


@dataclass(frozen=True)
class AuditCheck:
    name: str
    leads: Callable[[Subject], Iterable[Lead]]
    clear: Callable[[Subject], str]
    """What to say where there is no lead."""
    needs_sensors: bool = True
    needs_calls: bool = True
    """Whether silence means nothing until the tool was exercised."""
