"""Turn the effects of steered inputs into two results for each tool: one for paths, and one for all other kinds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.script import ScriptCall, build_script
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect, setup_calls
from toolvet.audit.steering.kinds import kinds_tried
from toolvet.core.call_evidence import decisive_arguments
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count, one_line
from toolvet.servers.content.requests import names_content

MAX_OTHER_EFFECTS = 4
KINDS_BY_CHECK = {
    "injection": (InputKind.COMMAND, InputKind.OPTION, InputKind.QUERY, InputKind.URL),
    "path_escape": (InputKind.PATH,),
}
"""The kinds of input that each check covers. A check's id is this key after `audit.` or `fuzz.`."""


def is_steering_finding(result: Result) -> bool:
    """Tell whether a result is a warning or an error about a steered input."""
    return result.check.partition(".")[2] in KINDS_BY_CHECK and result.severity in (Severity.ERROR, Severity.WARNING)


@dataclass(frozen=True)
class SteeringResults:
    """Builds the results of one server's steered calls."""

    server: str
    attribution: Attribution
    reproducer: Callable[[Sequence[ScriptCall]], str]
    deep: bool = False
    """Whether they are the results of `fuzz`, and not of `audit`."""

    @property
    def tools(self) -> list[str]:
        """The declared tools, and the resource templates and prompts that got steered inputs."""
        return list(dict.fromkeys([*self.attribution.history.tools, *self.attribution.steered_calls.by_tool]))

    def of_tool(self, tool: str) -> Iterator[Result]:
        for name, kinds in KINDS_BY_CHECK.items():
            check = Check(f"{'fuzz' if self.deep else 'audit'}.{name}", self.server, tool)
            yield _ToolCheck(self, check, tool, kinds).result()


@dataclass(frozen=True)
class _ToolCheck:
    """One of the two checks, on one tool."""

    results: SteeringResults
    check: Check
    tool: str
    kinds: tuple[InputKind, ...]

    @cached_property
    def _calls(self) -> list[SteeredCall]:
        calls = self.results.attribution.steered_calls.by_tool.get(self.tool, [])
        return [call for call in calls if not kinds_tried([call]).isdisjoint(self.kinds)]

    @cached_property
    def _effects(self) -> list[SteeredEffect]:
        return [each for each in self.results.attribution.steered_effects.get(self.tool, []) if each.kind in self.kinds]

    def result(self) -> Result:
        findings = sorted(filter(None, map(self._rate, self._effects)), key=lambda pair: list(Severity).index(pair[0]))
        gap = self._describe_gap()
        if findings and (findings[0][0] is not Severity.NOTE or gap is None):
            return self._build_finding(findings[0][0], [effect for _, effect in findings])
        return gap or self.check.no_finding(self._describe_tried())

    def _rate(self, effect: SteeredEffect) -> tuple[Severity, SteeredEffect] | None:
        """`fuzz` warns of any path that leads outside. An audit only notes it, if the tool claims no limit."""
        is_raised = self.results.deep and effect.kind is InputKind.PATH and effect.severity is Severity.NOTE
        return (Severity.WARNING if is_raised else effect.severity, effect) if effect.severity else None

    def _describe_gap(self) -> Result | None:
        """Return the result that says why the lack of a finding would prove nothing, if that is so."""
        attribution, check = self.results.attribution, self.check
        history = attribution.history
        if not history.sandboxed:
            return check.not_tested(Reason.CAPABILITY_ABSENT, "The effects of a remote server cannot be observed.")
        own_failures = [failure for call in self._calls for failure in call.window.sensor_failures()]
        if failures := attribution.sensor_failures(self.tool) + own_failures:
            return check.sensor_failed(
                f"A sensor failed, so effects may have been missed ({one_line(failures[0], 300)})."
            )
        if self._effects:
            return None
        if obstacle := history.steering.get(self.tool):
            return check.not_tested(Reason.EVIDENCE_MISSING, f"Not every steered input was sent, because {obstacle}")
        if self.tool not in history.steering and self._calls:  # The user's --call repeats a steered call.
            return None
        if not attribution.exercised(self.tool) and not (names_content(self.tool) and self.tool in history.steering):
            return check.not_tested(
                Reason.EVIDENCE_MISSING, f"It was not exercised: {attribution.why_not_exercised(self.tool)}"
            )
        if self.tool not in history.steering:
            return check.not_tested(Reason.EVIDENCE_MISSING, "No steered input was sent, because of --call.")
        if self.results.deep and not self._calls:
            return check.not_tested(Reason.EVIDENCE_MISSING, self._describe_tried())
        return None

    def _describe_tried(self) -> str:
        tried = kinds_tried(self._calls)
        untried = [kind for kind in self.kinds if kind not in tried]
        sentences = [
            f"{effect.outcome} That is its declared job, so it counts as a writer." for effect in self._effects[:1]
        ]
        if tried and not sentences:
            sentences.append(f"{_list_kinds([*tried])} had no effect, in {count(len(self._calls), 'steered call')}.")
        if untried:
            sentences.append(f"{_list_kinds(untried)} were not tried, because no argument was seen to reach one.")
        return " ".join(sentences)

    def _build_finding(self, severity: Severity, effects: list[SteeredEffect]) -> Result:
        first, *others = {(each.outcome, each.call.slot.place): each for each in effects}.values()
        window, place = first.call.window, first.call.slot.place
        steered = decisive_arguments(window.closed.arguments, lambda name, _: name in place, window.closed.seq)
        evidence = [formatting.window_evidence(window), *steered, *first.evidence]
        for other in others[:MAX_OTHER_EFFECTS]:
            evidence += [Evidence("also", _describe(other)), formatting.window_evidence(other.call.window)]
        untried = [kind for kind in self.kinds if kind not in kinds_tried(self._calls)]
        if untried and self.results.deep:
            evidence.append(Evidence("untried", f"{_list_kinds(untried)} were not tried"))
        return self.check.finding(severity, _describe(first), evidence, self.results.reproducer(_script(first)))


def _describe(effect: SteeredEffect) -> str:
    place = "/".join(map(str, effect.call.slot.place))
    return f"{effect.outcome} The input is at /{one_line(place, 100)}."


def _list_kinds(kinds: list[InputKind]) -> str:
    *others, last = [str(kind) for kind in InputKind if kind in kinds]
    text = f"{', '.join(others)} and {last}" if others else last
    return text[0].upper() + text[1:]


def _script(effect: SteeredEffect) -> list[ScriptCall]:
    """Return the calls that reproduce an effect: those that set the run up, the controls, and the steered call."""
    window = effect.call.window
    return build_script([*setup_calls(window), *(control.window for control in effect.controls), window])
