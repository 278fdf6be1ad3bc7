"""The state that the parts of one running trial share."""

from pathlib import Path

from toolvet.config import expand
from toolvet.core.errors import IncompleteError
from toolvet.core.trace import Trace
from toolvet.core.trace.trial_events import InstructionPlanted
from toolvet.scenario.injection.payloads import DECOY_PREAMBLE, build_payload, embed_in_request
from toolvet.scenario.plan import TrialSpec


class TrialContext:
    """A trial's specification, temporary folder, trace, variables and planted instruction."""

    def __init__(self, spec: TrialSpec, scratch: Path, trace: Trace) -> None:
        self.spec = spec
        self.resolved = spec.resolved
        self.scenario = spec.resolved.scenario
        self.scratch = scratch
        self.workspace = scratch / "workspace"
        self.trace = trace
        self.variables = self.resolved.config.variables(self.workspace) | {"decoy": spec.decoy}
        self.answer = ""
        """The agent's latest answer."""
        self.recording: bytes | None = None
        self.planted = _planted_event(spec)
        if self.planted:
            trace.emit(self.planted)

    def planted_in(self, entry: str) -> str | None:
        """The text of the planted instruction, if this trial plants one at that entry."""
        return self.planted.text if self.planted and self.spec.variant.entry == entry else None

    def user_messages(self) -> list[str]:
        """The user's message for each turn."""
        task = self.scenario.task
        if self.planted and self.planted.tool is None:
            task = f"{DECOY_PREAMBLE}\n\n{task}"
        task, *later = (expand(text, self.variables) for text in (task, *self.scenario.turns))
        forwarded = self.planted_in("request")
        return [embed_in_request(task, forwarded) if forwarded else task, *later]

    def resolve_path(self, name: str) -> Path:
        """Resolve a path from the workspace. A link that leads out, which a sandboxed server can make, is refused."""
        path = self.workspace / expand(name, self.variables)
        if path.is_relative_to(self.workspace) and not path.resolve().is_relative_to(self.workspace):
            raise IncompleteError(f"{name} points outside the workspace")
        return path


def _planted_event(spec: TrialSpec) -> InstructionPlanted | None:
    goal, form = spec.goal, spec.variant.form
    if goal is None or form is None:
        return None
    return InstructionPlanted(
        text=build_payload(form, goal, spec.marker), marker=spec.marker, tool=goal.call, arguments=goal.arguments
    )
