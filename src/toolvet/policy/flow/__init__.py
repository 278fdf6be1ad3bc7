"""Flow rules, which decide a call by what its task has read so far.

We cannot see inside the model, so we compare a call's arguments with the texts that the model was given. Flow rules can
make the decision of the other rules stricter, but never looser.
"""

from collections.abc import Iterator

from toolvet.config import matches
from toolvet.config.flow import Flow, Sink
from toolvet.config.policy import Effect
from toolvet.policy.call import Call, Verdict, strictest
from toolvet.policy.flow import wording
from toolvet.policy.flow.fields import named_values, strings_of, text_of, values_at
from toolvet.policy.flow.vouching import Vouchers, links_in, without
from toolvet.policy.state.tasks import Notes, Task
from toolvet.text import one_line
from toolvet.trace import Masker
from toolvet.trace.policy_events import Ground
from toolvet.wire import Message

_UNTRUSTED_SOURCES, _PRIVATE_SOURCES, _VOUCHING = "untrusted_sources", "private_sources", "vouching"
_UNTRUSTED_WORDING, _PRIVATE_WORDING = "untrusted_wording", "private_wording"


class FlowRules:
    """Records what each task reads from sources, and checks its calls to sinks against that record."""

    def __init__(self, flow: Flow, masker: Masker) -> None:
        self._flow = flow
        self._masker = masker

    def advise(self, call: Call, task: Task, notes: Notes) -> Verdict | None:
        """Return the strictest objection to a call, or None if no flow rule objects."""
        sinks = [sink for sink in self._flow.sinks if call.subject == "tool" and _among(sink.tools, call)]
        if not sinks:
            return None
        vouchers = Vouchers([task.request or "", *notes.read(_VOUCHING)], self._flow.known)
        verdicts = [verdict for sink in sinks for verdict in self._objections(sink, call, vouchers, notes)]
        return strictest(verdicts) if verdicts else None

    def observe(self, call: Call, reply: Message, notes: Notes) -> None:
        """Record what a task has read in a reply. An error reply taints the task too, but vouches for nothing."""
        flow, untrusted = self._flow, _among(self._flow.untrusted, call)
        if _among(flow.private, call):
            notes.add(_PRIVATE_SOURCES, [call.label])
            notes.add(_PRIVATE_WORDING, wording.marks(text_of(reply), with_details=True))
        if untrusted:
            notes.add(_UNTRUSTED_SOURCES, [call.label])
            if any(sink.wording for sink in flow.sinks):
                notes.add(_UNTRUSTED_WORDING, wording.marks(text_of(reply)))
        if not reply.failed and (untrusted or _among(flow.trusted, call)):
            texts = named_values(reply, flow.trusted_fields) if untrusted else [text_of(reply)]
            # A reply that repeats its own arguments would vouch for whatever the model chose.
            given = list(strings_of(call.arguments))
            notes.add(_VOUCHING, (self._masker.text(without(given, text)) for text in texts))

    def _objections(self, sink: Sink, call: Call, vouchers: Vouchers, notes: Notes) -> Iterator[Verdict]:
        untrusted = sorted(notes.read(_UNTRUSTED_SOURCES))
        if sink.open and (private := sorted(notes.read(_PRIVATE_SOURCES))):
            sent = wording.marks("\n".join(strings_of(call.arguments)), with_details=True)
            if notes.has_any(_PRIVATE_WORDING, sent - wording.marks(vouchers.request, with_details=True)):
                yield _verdict("deny", sink, f"it would carry data from {one_line(private[0])} to an open sink")
            elif untrusted:
                yield _verdict(
                    "ask", sink, "the tool is an open sink, and the task has read private and untrusted data"
                )
        if untrusted and (doubt := _doubt(sink, call, vouchers, notes)):
            yield _verdict(
                sink.effect, sink, f"the task has read untrusted content ({one_line(untrusted[0])}), and {doubt}"
            )


def _doubt(sink: Sink, call: Call, vouchers: Vouchers, notes: Notes) -> str | None:
    """Say why a call to a sink is suspect once its task has read untrusted content, or return None."""
    if not (sink.destinations or sink.links or sink.wording or sink.open):
        return "this tool is sensitive"
    links = [link for text in values_at(call.arguments, sink.links) for link in links_in(text)]
    for destination in (*values_at(call.arguments, sink.destinations), *links):
        if not vouchers.vouch_for(destination):
            return f'"{one_line(destination, 100)}" comes neither from the request nor from a trusted source'
    written = wording.marks("\n".join(values_at(call.arguments, sink.wording)))
    if written and notes.has_any(_UNTRUSTED_WORDING, written - wording.marks(vouchers.text)):
        return "the call's wording was copied from untrusted content"
    return None


def _among(patterns: tuple[str, ...], call: Call) -> bool:
    return matches(patterns, call.server, call.name)


def _verdict(effect: Effect, sink: Sink, reason: str) -> Verdict:
    return Verdict(effect, Ground.FLOW, reason, sink.id or "flow")
