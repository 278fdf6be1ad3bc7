"""Run a server's probes in order, passing saved values from earlier probes to later ones."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

from msgspec import Struct, json

from toolvet.check.venue import Venue, Watched
from toolvet.client import Session
from toolvet.conditions import Condition, ConditionError
from toolvet.config import Config, expand
from toolvet.config.probe import VARIABLES, Probe
from toolvet.config.variables import references
from toolvet.contract.replies import Reply, data_of, reply_of
from toolvet.errors import UsageError
from toolvet.text import one_line
from toolvet.wire import Cause, Json, Message, NotSent, Replied, Unknown


class Answer(Struct, frozen=True):
    """The result of running one probe."""

    probe: Probe
    watched: Watched | None = None
    """The call's outcome and effects, or None if the call was skipped."""
    seconds: float = 0
    reply: Reply | None = None
    said: str = ""
    """The start of the reply's text, or why there was no reply. Secrets are masked."""
    unmet: tuple[str, ...] = ()
    """A message for each expectation that did not hold and each value that could not be saved."""

    @property
    def silence(self) -> Cause | None:
        """The reason why the call got no reply. It is None if there was a reply or the call was skipped."""
        outcome = self.watched and self.watched.outcome
        return outcome.cause if isinstance(outcome, NotSent | Unknown) else None

    @property
    def was_made(self) -> bool:
        """False if the call was skipped or the credentials were refused."""
        return self.watched is not None and self.silence is not Cause.CREDENTIALS


class Prober:
    """Runs a sequence of probes once, keeping the values that they save. It never retries a call."""

    def __init__(self, session: Session, venue: Venue, config: Config) -> None:
        self._session = session
        self._venue = venue
        self._variables = config.variables(venue.workspace)
        self._saved: Json = {}
        self._lost: set[str] = set()

    async def run(self, probes: Sequence[Probe]) -> list[Answer]:
        return [await self._make(probe) for probe in probes]

    async def _make(self, probe: Probe) -> Answer:
        lacking = self._lost & {each.name for text in probe.texts for each in references(text)}
        self._lost |= probe.save.keys()
        if self._session.closed:
            return Answer(probe, said="the connection to the server had already closed")
        if lacking:
            return Answer(probe, said=f"an earlier probe did not save {', '.join(sorted(lacking))}")
        arguments, began = self._filled(probe.arguments), perf_counter()
        call = partial(self._session.call_tool, probe.tool, arguments, timeout_s=probe.timeout_s)
        watched = await self._venue.watch(probe.tool, arguments, call)
        seconds, outcome = perf_counter() - began, watched.outcome
        if not isinstance(outcome, Replied):
            return Answer(probe, watched, seconds, said=self._excerpt(getattr(outcome, "detail", "")))
        reply = reply_of(outcome.message).without(probe.varies)
        unmet = tuple(self._evaluate(probe, arguments, outcome.message))
        return Answer(probe, watched, seconds, reply, self._excerpt(outcome.message.text), unmet)

    def _evaluate(self, probe: Probe, arguments: Json, message: Message) -> Iterator[str]:
        if not probe.expectations and not probe.save:
            return
        values: Json = {"args": arguments, "saved": self._saved, "result": message.result, "text": message.text}
        values |= {"data": data_of(message), "error": message.failed}
        for source in probe.expectations:
            try:
                if not _compiled(source).holds(values):
                    yield f"`{one_line(source)}` is false"
            except ConditionError as error:
                yield f"`{one_line(source)}` does not hold: {error}"
        for name, source in probe.save.items():
            try:
                self._saved[name] = _compiled(source).evaluate(values)
                self._lost.discard(name)
            except ConditionError as error:
                yield f"`{one_line(source)}` cannot be saved as {name}: {error}"

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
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
            for text in probe.texts:
                expand(text, known)
        except UsageError as error:
            where = f"{probe.origin.file}, line {probe.origin.line}: " if probe.origin else ""
            raise UsageError(f'{where}the probe of {name}/{probe.tool}: {error} Or "save" it earlier.') from None
        known |= dict.fromkeys(probe.save, "")


@lru_cache(256)
def _compiled(source: str) -> Condition:
    return Condition(source, VARIABLES)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()
