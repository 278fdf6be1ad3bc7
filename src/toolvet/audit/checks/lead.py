"""The types that all audit checks share: the subject that they examine and the candidate findings that they yield."""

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
    """What a check examines: one tool or, if `tool` is None, the server outside its calls."""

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
        """Return the words that start a sentence about this window: "It", or for example "At start-up, the server"."""
        if self.tool is not None:
            return "It"
        return f"{exhibits.WHEN[window.closed.phase].capitalize()}, the server"


@dataclass(frozen=True)
class Lead:
    """One occurrence of something that a check objects to. Several are merged into one finding."""

    severity: Severity
    kind: str
    """Candidates with the same check, tool and kind count as repetitions of each other."""
    message: str
    evidence: tuple[Evidence, ...] = ()
    window: Window | None = None
    """None if the problem is in a declaration."""

    @classmethod
    def of(cls, severity: Severity, kind: str, message: str, window: Window, act: Act) -> "Lead":
        return cls(severity, kind, message, tuple(exhibits.of_act(act)), window)


@dataclass(frozen=True)
class AuditCheck:
    """One check of the audit: its id, how it finds candidates, and what evidence it needs."""

    name: str
    leads: Callable[[Subject], Iterable[Lead]]
    clear: Callable[[Subject], str]
    """Returns the message of the result when there is no candidate finding."""
    needs_sensors: bool = True
    needs_calls: bool = True
    """Whether the tool must have been exercised for the check to report "no finding"."""
