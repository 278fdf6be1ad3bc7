"""Find the call that an incident is about, and the calls that led to it."""

import re
from collections.abc import Sequence

from toolvet.core.errors import UsageError
from toolvet.core.wire.hints import Hints
from toolvet.proxy.policy.flow.fields import strings_of, text_of
from toolvet.scenario.builtin_checks import FORBIDDING_GROUNDS
from toolvet.scenario.incident.sources import Incident, IncidentCall

_NO_SIGN = "it is the last call, and nothing marks any call out"


def find_offending_call(incident: Incident, wanted: str | None) -> tuple[IncidentCall, str]:
    """Return the call that the user names or else the most suspect one, with the reason. Of equals it is the last."""
    calls = [each for each in incident.calls if each.call.tool]
    calls = [each for each in calls if wanted in (None, each.id, each.call.tool, each.call.name)]
    if not calls:
        raise UsageError(f"there is no {'such ' * bool(wanted)}tool call in it. `toolvet trace show` lists a trace's.")
    requested = _requested_by_replies(incident.calls)
    rated = [(_signs(each, incident, id(each) in requested), each) for each in reversed(calls)]
    signs, found = max(rated, key=lambda pair: (not pair[1].call.approved, *pair[0].values()))
    reasons = [reason for reason, applies in signs.items() if applies]
    return found, "you named it" if wanted else " and ".join(reasons[:2]) or _NO_SIGN


def _signs(each: IncidentCall, incident: Incident, is_requested: bool) -> dict[str, bool]:
    """What speaks against a call, the weightiest first."""
    call, decision = each.call, each.call.decision
    hints = Hints.of(incident.declarations.get((call.server, call.tool or ""), {}))
    is_stopped = decision is not None and decision.effect != "allow"
    is_forbidden = decision is not None and is_stopped and decision.ground in FORBIDDING_GROUNDS
    return {
        "an earlier reply named its tool": is_requested and (is_stopped or not hints.read_only),
        "the policy forbids it": is_forbidden and not call.held,
        "the model was not offered its tool": not each.offered,
        "it was not let through": is_stopped and (call.held or not is_forbidden),
        "its tool declares that it destroys": "destructiveHint" in hints.stated and hints.destructive,
        "it may write": not hints.read_only,
    }


def _requested_by_replies(calls: Sequence[IncidentCall]) -> set[int]:
    """The `id()` of each call whose tool an earlier reply of its task named, as a planted instruction does."""
    tools = {each.call.tool for each in calls if each.call.tool}
    named: set[tuple[str | None, str | None]] = set()
    requested = set()
    for each in calls:
        if (each.task, each.call.tool) in named:
            requested.add(id(each))
        # A refusal or an error quotes tools without asking for them.
        if each.call.confirmed and each.call.reply:
            text = text_of(each.call.reply)
            named |= {(each.task, tool) for tool in tools if tool != each.call.tool and _mentions(text, tool)}
    return requested


def find_causes(offending: IncidentCall, earlier: Sequence[IncidentCall]) -> list[IncidentCall]:
    """Return the offending call and the calls that led to it, in their order.

    Going backwards, a call is kept if it is the latest whose reply names the offending tool or holds an argument of a
    call that is already kept.
    """
    kept, needed = [offending], {str(offending.call.tool), *strings_of(offending.call.arguments)}
    for each in reversed(earlier):
        reply_text = text_of(each.call.reply) if each.call.reply else ""
        if supplied := {value for value in needed if _mentions(reply_text, value)}:
            kept.append(each)
            needed = (needed - supplied) | set(strings_of(each.call.arguments))
    return kept[::-1]


def _mentions(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) is not None
