"""Run probes in order, and pass the values that one saves to the later ones. A call is never retried."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct, json

from toolvet.config import Config, expand
from toolvet.config.probe import VARIABLES, Probe
from toolvet.config.variables import find_references
from toolvet.core.conditions import Condition, ConditionError
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Json, Message
from toolvet.servers.calls import CallRecord
from toolvet.servers.replies import extract_data

CallTool = Callable[[str, Json, float | None], Awaitable[CallRecord]]
"""Makes a call from a tool's name, its arguments and a timeout in seconds."""


class ProbeRun(Struct, frozen=True):
    """One probe, with its call or the reason why it was skipped."""

    probe: Probe
    call: CallRecord | None = None
    skip_reason: str = ""
    unmet: tuple[str, ...] = ()
    """A message for each expectation that did not hold and each value that could not be saved."""


async def run_probes(
    probes: Sequence[Probe], variables: Mapping[str, str], call_tool: CallTool, is_usable: Callable[[], bool]
) -> AsyncIterator[ProbeRun]:
    """Make each probe's call. One is skipped if the server takes no more calls, or a value that it needs is missing."""
    saved = _SavedValues(variables)
    for probe in probes:
        missing = saved.missing_for(probe)
        saved.unsaved |= probe.save.keys()
        if not is_usable():
            yield ProbeRun(probe, skip_reason="the connection to the server had already closed")
        elif missing:
            yield ProbeRun(probe, skip_reason=f"an earlier probe did not save {', '.join(sorted(missing))}")
        else:
            call = await call_tool(probe.tool, saved.fill_in(probe.arguments), probe.timeout_s)
            yield ProbeRun(probe, call, unmet=tuple(saved.evaluate(probe, call.arguments, call.reply)))


def require_variables(config: Config, name: str) -> None:
    """Raise `UsageError` if a probe uses a variable that is neither set nor saved by an earlier probe."""
    known = config.variables()
    for probe in config.server(name).probes:
        try:
            for text in probe.argument_strings:
                expand(text, known)
        except UsageError as error:
            where = f"{probe.origin.file}, line {probe.origin.line}: " if probe.origin else ""
            raise UsageError(f'{where}the probe of {name}/{probe.tool}: {error} Or "save" it earlier.') from None
        known |= dict.fromkeys(probe.save, "")


class _SavedValues:
    """The values that the probes of one sequence have saved so far."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.unsaved: set[str] = set()
        """The names that a probe was meant to save and did not."""
        self._variables = variables
        self._values: Json = {}

    def missing_for(self, probe: Probe) -> set[str]:
        return self.unsaved & {reference.name for text in probe.argument_strings for reference in find_references(text)}

    def fill_in(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.fill_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill_in(item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith("${") and value.endswith("}") and value[2:-1] in self._values:
            return self._values[value[2:-1]]  # A string that is only a variable takes the saved value's type.
        return expand(value, {**self._variables, **{name: _as_text(saved) for name, saved in self._values.items()}})

    def evaluate(self, probe: Probe, arguments: Json, reply: Message | None) -> Iterator[str]:
        """Test the probe's expectations and save its values. Yield a message for each of them that fails."""
        if reply is None or not (probe.expectations or probe.save):
            return
        values: Json = {"args": arguments, "saved": self._values, "result": reply.result, "text": reply.text}
        values |= {"data": extract_data(reply), "error": reply.failed}
        for source in probe.expectations:
            try:
                if not _compile_condition(source).holds(values):
                    yield f"`{one_line(source)}` is false"
            except ConditionError as error:
                yield f"`{one_line(source)}` does not hold: {error}"
        for name, source in probe.save.items():
            try:
                self._values[name] = _compile_condition(source).evaluate(values)
                self.unsaved.discard(name)
            except ConditionError as error:
                yield f"`{one_line(source)}` cannot be saved as {name}: {error}"


@lru_cache(256)
def _compile_condition(source: str) -> Condition:
    return Condition(source, VARIABLES)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()
