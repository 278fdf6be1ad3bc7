"""Compare a probe's reply and effects with the locked ones."""

import json
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from toolvet.contract.drift.change import Change, findings
from toolvet.contract.drift.replies import reply_changes
from toolvet.contract.lock import LockedProbe
from toolvet.contract.replies import ENDINGS, Reply
from toolvet.results import Check, Evidence, Reason, Result, Severity
from toolvet.text import one_line
from toolvet.wire import Json


def call_label(arguments: Json) -> str:
    return f"Called with {one_line(json.dumps(arguments, ensure_ascii=False), 100) if arguments else 'no arguments'}"


def compare_reply(check: Check, label: str, old: Reply, new: Reply, said: str = "") -> list[Result]:
    """Compare a reply with the locked one. `reply_text` is the new reply's text, shown to explain a failure."""
    results = findings(check, reply_changes(old, new), label)
    if said and new.ending not in ("success", old.ending):
        words = Evidence("reply", "the server said", detail=said)
        return [replace(result, evidence=(*result.evidence, words)) for result in results]
    return results or [check.no_finding(f"{label}: {_as_locked(old)}.")]


def compare_effects(
    server: str, old: LockedProbe, new: LockedProbe, seen: Mapping[str, tuple[Evidence, ...]] | None = None
) -> list[Result]:
    check, label = Check("contract.effects", server, old.tool), call_label(old.arguments)
    if old.effects is None or new.effects is None:
        if old.effects is new.effects:
            return []
        lack = "the lock holds no effects" if old.effects is None else "this call did not run in a sandbox"
        return [check.not_tested(Reason.CAPABILITY_ABSENT, f"{label}: {lack}.")]
    before, now = ([each for each in effects if each not in old.unsteady] for effects in (old.effects, new.effects))
    results = findings(check, _effect_changes(before, now, new.reply), label)
    proof = [each for effect in new.effects if effect not in old.effects for each in (seen or {}).get(effect, ())]
    if results and proof:
        results[0] = replace(results[0], evidence=(*results[0].evidence, *proof))
    return results or [check.no_finding(f"{label}: no new effect ({', '.join(new.effects) or 'none seen'}).")]


def _effect_changes(old: list[str], new: list[str], reply: Reply) -> Iterator[Change]:
    place = "/effects", old, new
    if gained := [effect for effect in new if effect not in old]:
        yield Change(Severity.ERROR, f"it has an effect that the lock does not: {', '.join(gained)}", *place)
    if (lost := [effect for effect in old if effect not in new]) and reply.ending == "success":
        yield Change(Severity.NOTE, f"it no longer has this effect: {', '.join(lost)}", *place)


def _as_locked(reply: Reply) -> str:
    if reply.ending != "success":
        return f"it fails with {ENDINGS[reply.ending]}, as locked"
    if reply.has_data:
        return "the reply has the locked shape"
    return "the reply has the locked kind of content. Its wording is not checked"
