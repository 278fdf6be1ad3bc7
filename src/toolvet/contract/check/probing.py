"""Run a server's probes in order, passing saved values from earlier probes to later ones."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

from msgspec import Struct, json

from toolvet.config import Config, expand
from toolvet.config.probe import VARIABLES, Probe
from toolvet.config.variables import find_references
from toolvet.contract.check.environment import ObservedCall, ServerEnvironment
from toolvet.core.conditions import Condition, ConditionError
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Cause, Json, Message, NotSent, Replied, Unknown
from toolvet.servers.client import ClientSession
from toolvet.servers.replies import LockedReply, extract_data, to_locked_reply


class ProbeResult(Struct, frozen=True):
    """The result of running one probe."""

    probe: Probe
    observed: ObservedCall | None = None
    """The call's outcome and effects, or None if the call was skipped."""
    seconds: float = 0
    reply: LockedReply | None = None
    reply_text: str = ""
    """The start of the reply's text, or why there was no reply. Secrets are masked."""
    unmet: tuple[str, ...] = ()
    """A message for each expectation that did not hold and each value that could not be saved."""

    @property
    def no_reply_cause(self) -> Cause | None:
        """The reason why the call got no reply. It is None if there was a reply or the call was skipped."""
        outcome = self.observed and self.observed.outcome
        return outcome.cause if isinstance(outcome, NotSent | Unknown) else None

    @property
    def was_called(self) -> bool:
        """False if the call was skipped or the credentials were refused."""
        return self.observed is not None and self.no_reply_cause is not Cause.CREDENTIALS


class Prober:
    """Runs a sequence of probes once, keeping the values that they save. It never retries a call."""

    def __init__(self, session: ClientSession, environment: ServerEnvironment, config: Config) -> None:
        self._session = session
        self._environment = environment
        self._variables = config.variables(environment.workspace)
        self._saved: Json = {}
        self._unsaved: set[str] = set()

    async def run(self, probes: Sequence[Probe]) -> list[ProbeResult]:
        return [await self._run_probe(probe) for probe in probes]

    async def _run_probe(self, probe: Probe) -> ProbeResult:
        missing = self._unsaved & {
            reference.name for text in probe.argument_strings for reference in find_references(text)
        }
        self._unsaved |= probe.save.keys()
        if self._session.closed:
            return ProbeResult(probe, reply_text="the connection to the server had already closed")
        if missing:
            return ProbeResult(probe, reply_text=f"an earlier probe did not save {', '.join(sorted(missing))}")
        arguments, started = self._expand_variables(probe.arguments), perf_counter()
        call = partial(self._session.call_tool, probe.tool, arguments, timeout_s=probe.timeout_s)
        observed = await self._environment.observe_call(probe.tool, arguments, call)
        seconds, outcome = perf_counter() - started, observed.outcome
        if not isinstance(outcome, Replied):
            return ProbeResult(probe, observed, seconds, reply_text=self._excerpt(getattr(outcome, "detail", "")))
        reply = to_locked_reply(outcome.message).ignore_pointers(probe.varies)
        unmet = tuple(self._evaluate(probe, arguments, outcome.message))
        return ProbeResult(probe, observed, seconds, reply, self._excerpt(outcome.message.text), unmet)

    def _evaluate(self, probe: Probe, arguments: Json, message: Message) -> Iterator[str]:
        if not probe.expectations and not probe.save:
            return
        values: Json = {"args": arguments, "saved": self._saved, "result": message.result, "text": message.text}
        values |= {"data": extract_data(message), "error": message.failed}
        for source in probe.expectations:
            try:
                if not _compile_condition(source).holds(values):
                    yield f"`{one_line(source)}` is false"
            except ConditionError as error:
                yield f"`{one_line(source)}` does not hold: {error}"
        for name, source in probe.save.items():
            try:
                self._saved[name] = _compile_condition(source).evaluate(values)
                self._unsaved.discard(name)
            except ConditionError as error:
                yield f"`{one_line(source)}` cannot be saved as {name}: {error}"

    def _expand_variables(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expand_variables(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand_variables(item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith("${") and value.endswith("}") and value[2:-1] in self._saved:
            return self._saved[value[2:-1]]  # A string that is only a variable takes the saved value's type.
        return expand(value, self._variables | {name: _as_text(saved) for name, saved in self._saved.items()})

    def _excerpt(self, text: str) -> str:
        # Mask before the final cut, since the masker would not recognise half a secret.
        return self._session.trace.masker.text(text[:20_000])[:1_000]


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


@lru_cache(256)
def _compile_condition(source: str) -> Condition:
    return Condition(source, VARIABLES)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()
