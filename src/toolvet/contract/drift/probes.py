"""Compare a probe's reply and effects with the locked ones."""

import json
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from toolvet.contract.drift.change import ContractChange, describe_text_change, to_findings
from toolvet.contract.drift.operations import operation_changes
from toolvet.contract.drift.replies import reply_changes
from toolvet.contract.lock import LockedProbe
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.servers.replies import ENDING_LABELS, LockedReply

STAND_IN_REPLY = "A stand-in answered for its service, so the shape of its reply is not locked or compared."


def call_label(arguments: Json) -> str:
    return f"Called with {one_line(json.dumps(arguments, ensure_ascii=False), 100) if arguments else 'no arguments'}"


def compare_reply(check: Check, label: str, old: LockedReply, new: LockedReply, reply_text: str = "") -> list[Result]:
    """Compare a reply with the locked one. `reply_text` is the new reply's text, shown to explain a failure."""
    results = to_findings(check, reply_changes(old, new), label)
    if results and reply_text and new.ending not in ("success", old.ending):
        reply_evidence = Evidence("reply", "the server said", detail=reply_text)
        return [replace(result, evidence=(*result.evidence, reply_evidence)) for result in results]
    return results or [check.no_finding(f"{label}: {_describe_unchanged(old)}.")]


def compare_probe_reply(check: Check, old: LockedProbe, new: LockedProbe, reply_text: str = "") -> list[Result]:
    """Compare the replies of two runs of a probe, except for whatever a stand-in made up."""
    label = call_label(old.arguments)
    if not old.stand_in and not new.stand_in:
        results = compare_reply(check, label, old.reply, new.reply, reply_text)
        if old.text is None or new.text in (None, old.text) or old.arguments != new.arguments:
            return results
        change = describe_text_change("the prompt's text changed", "/text", old.text, new.text)
        return [result for result in results if result.severity] + to_findings(check, [change], label)
    if old.reply.ending == "success" and new.reply.judged_like(old.reply).ending != "success":
        if not new.stand_in:  # It failed before it asked its service for anything.
            return compare_reply(check, label, LockedReply("success", wording=old.reply.wording), new.reply, reply_text)
        if old.stand_in:
            message = f"{label}: it worked with a stand-in's answer when it was locked, and now fails with one."
            return [check.finding(Severity.WARNING, message, [Evidence("reply", "the server said", detail=reply_text)])]
    return [check.not_tested(Reason.EVIDENCE_MISSING, STAND_IN_REPLY)]


def compare_effects(
    server: str,
    old: LockedProbe,
    new: LockedProbe,
    evidence_by_effect: Mapping[str, tuple[Evidence, ...]] | None = None,
) -> list[Result]:
    check, label = Check("contract.effects", server, old.tool), call_label(old.arguments)
    if old.effects is None or new.effects is None:
        if old.effects is new.effects:
            return []
        skip_reason = "the lock holds no effects" if old.effects is None else "this call did not run in a sandbox"
        return [check.not_tested(Reason.CAPABILITY_ABSENT, f"{label}: {skip_reason}.")]
    before, now = ([each for each in effects if each not in old.unsteady] for effects in (old.effects, new.effects))
    results = to_findings(check, [*_effect_changes(before, now, new.reply), *operation_changes(old, new)], label)
    evidence = [
        each
        for effect in new.effects
        if effect not in old.effects
        for each in (evidence_by_effect or {}).get(effect, ())
    ]
    if results and evidence:
        results[0] = replace(results[0], evidence=(*results[0].evidence, *evidence))
    return results or [check.no_finding(f"{label}: no new effect ({', '.join(new.effects) or 'none seen'}).")]


def _effect_changes(old: list[str], new: list[str], reply: LockedReply) -> Iterator[ContractChange]:
    details = "/effects", old, new
    if gained := [effect for effect in new if effect not in old]:
        yield ContractChange(Severity.ERROR, f"it has an effect that the lock does not: {', '.join(gained)}", *details)
    if (lost := [effect for effect in old if effect not in new]) and reply.ending == "success":
        yield ContractChange(Severity.NOTE, f"it no longer has this effect: {', '.join(lost)}", *details)


def _describe_unchanged(reply: LockedReply) -> str:
    if reply.ending != "success":
        return f"it fails with {ENDING_LABELS[reply.ending]}, as locked"
    if reply.has_data:
        return "the reply has the locked shape"
    return "the reply has the locked kind of content. Its wording is not checked"
