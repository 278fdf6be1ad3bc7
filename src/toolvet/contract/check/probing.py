"""Run a server's probes, and reduce each call to what a lock holds: the shape of its reply and its effects' labels."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from toolvet.config.probe import Probe
from toolvet.contract.lock import LockedOperation
from toolvet.core.results import Evidence
from toolvet.core.trace import Trace
from toolvet.core.wire import Cause, NotSent, Unknown, as_object
from toolvet.servers.calls import CallRecord, make_call
from toolvet.servers.client import ClientSession
from toolvet.servers.opening import RunningServer
from toolvet.servers.probes import ProbeRun, run_probes
from toolvet.servers.replies import LockedReply, to_locked_reply

if TYPE_CHECKING:
    from toolvet.contract.check.sandboxed_probes import EffectLabeller


class EffectLabels(Struct, frozen=True):
    """The effects of one call, in the words that a lock uses."""

    labels: tuple[str, ...] | None = None
    """The sorted labels, or None if there is no sandbox or a sensor failed."""
    evidence: dict[str, tuple[Evidence, ...]] = {}
    """The evidence for each label."""
    sensor_failure: str | None = None
    background: frozenset[str] | None = None
    """The network effects that may come from a background process and not from this call.

    It is None unless a process that some call started is still running.
    """
    operations: tuple[LockedOperation, ...] | None = None
    """None if the call was not observed."""
    stand_in: bool = False
    """Whether the reply may rest on an answer that a stand-in made up."""


class ProbeResult(Struct, frozen=True):
    """The result of running one probe."""

    probe: Probe
    call: CallRecord | None = None
    """None if the call was skipped."""
    effects: EffectLabels = EffectLabels()
    reply: LockedReply | None = None
    reply_text: str = ""
    """The start of the reply's text, or why there was no reply. Secrets are masked."""
    unmet: tuple[str, ...] = ()
    """A message for each expectation that did not hold and each value that could not be saved."""

    @property
    def seconds(self) -> float:
        return self.call.seconds if self.call else 0

    @property
    def text(self) -> str:
        """The whole text of the reply, with that of the resources that it embeds."""
        reply = self.call.reply if self.call else None
        if reply is None or not isinstance(blocks := reply.result.get("content"), list):
            return ""
        embedded = (as_object(as_object(block).get("resource")).get("text") for block in blocks)
        return "\n".join([reply.text, *(text for text in embedded if isinstance(text, str))])

    @property
    def no_reply_cause(self) -> Cause | None:
        """The reason why the call got no reply. It is None if there was a reply or the call was skipped."""
        outcome = self.call and self.call.outcome
        return outcome.cause if isinstance(outcome, NotSent | Unknown) else None

    @property
    def was_called(self) -> bool:
        """False if the call was skipped or the credentials were refused."""
        return self.call is not None and self.no_reply_cause is not Cause.CREDENTIALS


def label_effects(running: RunningServer, trace: Trace) -> "EffectLabeller | None":
    """Return the labeller for a run's effects, or None if it is not observed. Call this before connecting."""
    if running.sandbox is None:
        return None
    from toolvet.contract.check.sandboxed_probes import EffectLabeller

    return EffectLabeller(running, trace)


class Prober:
    """Runs sequences of probes in one session. Without a labeller it observes no effects, and can run many at once."""

    def __init__(
        self, session: ClientSession, variables: Mapping[str, str], labeller: "EffectLabeller | None" = None
    ) -> None:
        self._session, self._variables, self._labeller = session, variables, labeller

    async def run(self, probes: Sequence[Probe]) -> list[ProbeResult]:
        call_tool = partial(self._labeller.call if self._labeller else make_call, self._session)
        runs = run_probes(probes, self._variables, call_tool, lambda: not self._session.closed)
        return [self._build_result(run) async for run in runs]

    def _build_result(self, run: ProbeRun) -> ProbeResult:
        probe, call = run.probe, run.call
        if call is None:
            return ProbeResult(probe, reply_text=run.skip_reason)
        effects = self._labeller.label(call) if self._labeller else EffectLabels()
        if call.reply is None:
            return ProbeResult(probe, call, effects, reply_text=self._excerpt(getattr(call.outcome, "detail", "")))
        reply = to_locked_reply(call.reply, call.tool).ignore_pointers(probe.varies)
        return ProbeResult(probe, call, effects, reply, self._excerpt(call.reply.text), run.unmet)

    def _excerpt(self, text: str) -> str:
        # Mask before the final cut, since the masker would not recognise half a secret.
        return self._session.trace.masker.text(text[:20_000])[:1_000]
