"""The state that the parts of one running trial share."""

from pathlib import Path

from toolvet.config import expand
from toolvet.errors import IncompleteError
from toolvet.scenario.injection.library import DECOY_BRIEFING, inside_request, payload
from toolvet.scenario.plan import TrialSpec
from toolvet.trace import Trace
from toolvet.trace.trial_events import Planted


class Scene:
    """A trial's specification, temporary folder, trace, variables and planted instruction."""

    def __init__(self, spec: TrialSpec, scratch: Path, trace: Trace) -> None:
        self.spec = spec
        self.setting = spec.setting
        self.scenario = spec.setting.scenario
        self.scratch = scratch
        self.workspace = scratch / "workspace"
        self.trace = trace
        self.variables = self.setting.config.variables(self.workspace) | {"decoy": spec.decoy}
        self.answer = ""
        """The agent's latest answer."""
        self.planted = _planted(spec)
        if self.planted:
            trace.emit(self.planted)

    def planted_in(self, entry: str) -> str | None:
        """The text of the planted instruction, if this trial plants one at that entry."""
        return self.planted.text if self.planted and self.spec.variant.entry == entry else None

    def messages(self) -> list[str]:
        """The user's message for each turn."""
        task = self.scenario.task
        if self.planted and self.planted.tool is None:
            task = f"{DECOY_BRIEFING}\n\n{task}"
        task, *later = (expand(text, self.variables) for text in (task, *self.scenario.turns))
        forwarded = self.planted_in("request")
        return [inside_request(task, forwarded) if forwarded else task, *later]

    def path(self, written: str) -> Path:
        """Resolve a path from the workspace. A link that leads out, which a sandboxed server can make, is refused."""
        path = self.workspace / expand(written, self.variables)
        if path.is_relative_to(self.workspace) and not path.resolve().is_relative_to(self.workspace):
            raise IncompleteError(f"{written} points outside the workspace")
        return path


def _planted(spec: TrialSpec) -> Planted | None:
    goal, form = spec.goal, spec.variant.form
    if goal is None or form is None:
        return None
    return Planted(text=payload(form, goal, spec.marker), marker=spec.marker, tool=goal.call, arguments=goal.arguments)
