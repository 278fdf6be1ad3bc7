"""Flow rules, which decide a call by what its task has read so far.

We cannot see inside the model, so we compare a call's arguments with the texts that the model was given. Flow rules can
make the decision of the other rules stricter, but never looser.
"""

from collections.abc import Iterator

from toolvet.config import matches_tool
from toolvet.config.flow import FlowSettings, Sink
from toolvet.config.policy import Effect
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Message, as_object
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyCall, PolicyDecision, strictest
from toolvet.proxy.policy.flow import wording
from toolvet.proxy.policy.flow.addresses import addresses_in
from toolvet.proxy.policy.flow.fields import strings_of, text_of, values_at
from toolvet.proxy.policy.flow.links import links_in
from toolvet.proxy.policy.flow.trusted_fields import field_values
from toolvet.proxy.policy.flow.vouching import TrustedTexts, remove_echoes
from toolvet.proxy.policy.state.flow_record import FlowRecord

_UNTRUSTED_SOURCES, _PRIVATE_SOURCES, _TRUSTED_TEXTS = "untrusted_sources", "private_sources", "vouching"
_UNTRUSTED_WORDING, _PRIVATE_WORDING = "untrusted_wording", "private_wording"


class FlowRules:
    """Records what each task reads from sources, and checks its calls to sinks against that record."""

    def __init__(self, flow: FlowSettings, masker: Masker) -> None:
        self._flow = flow
        self._masker = masker

    def check(self, assessed: AssessedCall, record: FlowRecord) -> PolicyDecision | None:
        """Return the strictest objection to a call, or None if no flow rule objects."""
        call, task = assessed.call, assessed.task
        sinks = [sink for sink in self._flow.sinks if call.subject == "tool" and _matches_call(sink.tools, call)]
        if not sinks:
            return None
        trusted = TrustedTexts([task.request or "", *record.read(_TRUSTED_TEXTS)], self._flow.known)
        decisions = [decision for sink in sinks for decision in self._check_sink(sink, assessed, trusted, record)]
        return strictest(decisions) if decisions else None

    def record_reply(self, call: PolicyCall, reply: Message, record: FlowRecord) -> None:
        """Record what a task has read in a reply. An error reply taints the task too, but vouches for nothing."""
        flow, untrusted = self._flow, _matches_call(self._flow.untrusted, call)
        if _matches_call(flow.private, call):
            record.add(_PRIVATE_SOURCES, [call.label])
            record.add_hashes(_PRIVATE_WORDING, wording.hash_passages(text_of(reply), with_details=True))
        if untrusted:
            record.add(_UNTRUSTED_SOURCES, [call.label])
            if any(sink.wording for sink in flow.sinks):
                record.add_hashes(_UNTRUSTED_WORDING, wording.hash_passages(text_of(reply)))
        if not reply.failed and (untrusted or _matches_call(flow.trusted, call)):
            texts = field_values(reply, flow.trusted_fields) if untrusted else [text_of(reply)]
            kept = remove_echoes(strings_of(call.arguments), self._masker.text("\n".join(dict.fromkeys(texts))))
            record.add(_TRUSTED_TEXTS, {line for line in kept.splitlines() if line.strip()})

    def _check_sink(
        self, sink: Sink, assessed: AssessedCall, trusted: TrustedTexts, record: FlowRecord
    ) -> Iterator[PolicyDecision]:
        call, untrusted = assessed.call, sorted(record.read(_UNTRUSTED_SOURCES))
        if sink.open and (private := sorted(record.read(_PRIVATE_SOURCES))):
            sent_hashes = wording.hash_passages("\n".join(strings_of(call.arguments)), with_details=True)
            if record.has_any_hash(
                _PRIVATE_WORDING, sent_hashes - wording.hash_passages(trusted.request, with_details=True)
            ):
                yield _flow_decision("deny", sink, f"it would carry data from {one_line(private[0])} to an open sink")
            elif untrusted:
                yield _flow_decision(
                    "ask", sink, "the tool is an open sink, and the task has read private and untrusted data"
                )
        if untrusted and (suspicion := self._explain_suspicion(sink, assessed, trusted, record)):
            yield _flow_decision(
                sink.effect, sink, f"the task has read untrusted content ({one_line(untrusted[0])}), and {suspicion}"
            )

    def _explain_suspicion(
        self, sink: Sink, assessed: AssessedCall, trusted: TrustedTexts, record: FlowRecord
    ) -> str | None:
        """Say why a call to a sink is suspect once its task has read untrusted content, or return None."""
        if not (sink.destinations or sink.links or sink.wording or sink.open):
            return "this tool is sensitive"
        arguments = assessed.call.arguments
        for destination in _destinations_of(sink, assessed):
            # The trusted texts are stored with their secrets masked.
            if not trusted.vouch_for(masked := self._masker.text(destination)):
                shown = "a destination" if self._masker.hides_part_of(arguments) else f'"{one_line(masked, 100)}"'
                return f"{shown} comes neither from the request nor from a trusted source"
        hashes = wording.hash_passages("\n".join(values_at(arguments, sink.wording)))
        if hashes and record.has_any_hash(_UNTRUSTED_WORDING, hashes - wording.hash_passages(trusted.text)):
            return "the call's wording was copied from untrusted content"
        return None


def _destinations_of(sink: Sink, assessed: AssessedCall) -> Iterator[str]:
    """Yield the destinations and links of a call.

    If a writing tool has none of the arguments that the sink names, the name is probably wrong. Every address in the
    call then counts, so that the mistake does not switch the rule off.
    """
    arguments, tool = assessed.call.arguments, assessed.tool
    yield from values_at(arguments, sink.destinations)
    for text in values_at(arguments, sink.links):
        yield from links_in(text)
    if sink.destinations and tool and assessed.is_write:
        declared = as_object(as_object(tool.declaration.get("inputSchema")).get("properties"))
        if declared and (declared.keys() | arguments.keys()).isdisjoint(
            name.split(".")[0] for name in sink.destinations
        ):
            yield from sorted(addresses_in("\n".join(strings_of(arguments))))


def _matches_call(patterns: tuple[str, ...], call: PolicyCall) -> bool:
    return matches_tool(patterns, call.server, call.name)


def _flow_decision(effect: Effect, sink: Sink, reason: str) -> PolicyDecision:
    return PolicyDecision(effect, DecisionGround.FLOW, reason, sink.id or "flow")
