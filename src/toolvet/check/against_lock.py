"""Compare an observation of a server with that server's entry in the lock."""

from collections.abc import Iterator

from toolvet.check.visit import Visit
from toolvet.contract import LockedProbe, LockedServer, LockFile
from toolvet.contract.drift import call_label, compare_declarations, compare_effects, compare_reply, located
from toolvet.contract.lock import call_keys
from toolvet.results import Check, Evidence, Reason, Result, Severity
from toolvet.schema import escape
from toolvet.text import count, one_line

_MOST_NAMES = 8


def locked_places(seen: Visit, entry: LockedServer) -> dict[int, int]:
    """Map the index of each configured probe that is locked to its index in the lock entry."""
    own = {index: probe for index, probe in enumerate(entry.probes) if probe.origin == "user"}
    places = dict(zip(call_keys((probe.tool, probe.arguments) for probe in own.values()), own, strict=True))
    asked = call_keys((each.probe.tool, seen.portable(each.probe.arguments)) for each in seen.answers)
    return {index: places[key] for index, key in enumerate(asked) if key in places}


def drift(seen: Visit, entry: LockedServer, lock: LockFile) -> tuple[list[Result], int]:
    """Return the drift results, and the number of the user's locked probes that could not run."""
    if seen.declared is None:
        checks = ["contract.tools", *(["contract.response"] if entry.probes else [])]
        unlisted = "The server's tools could not be listed, so nothing was compared with the lock."
        return [Check(name, seen.name).not_tested(Reason.EVIDENCE_MISSING, unlisted) for name in checks], 0
    results = located(compare_declarations(seen.name, entry, seen.declared), lock)
    places = locked_places(seen, entry)
    for index in range(len(seen.answers)):
        if index in places:
            found = compare_probe(seen, index, entry.probes[places[index]])
            results += located(found, lock, f"/probes/{places[index]}")
        else:
            results += _unlocked_probe(seen, index, entry, lock)
    dropped = [at for at, probe in enumerate(entry.probes) if probe.origin == "user" and at not in places.values()]
    for at in dropped:
        why = "the configuration no longer has this probe. Run `toolvet lock` if you removed it on purpose"
        results += located([_not_run(seen.name, entry.probes[at], why)], lock, f"/probes/{at}")
    unmade = sum(not seen.answers[index].was_made for index in places)
    return [*results, *_unprobed(seen, entry)], len(dropped) + unmade


def compare_probe(seen: Visit, index: int, locked: LockedProbe) -> list[Result]:
    """Compare the reply and the effects of the probe at `index` with the locked probe."""
    answer, now = seen.answers[index], seen.as_locked(index)
    check, label = Check("contract.response", seen.name, locked.tool), call_label(locked.arguments)
    if not answer.was_made or answer.watched is None:
        return [_not_run(seen.name, locked, one_line(answer.said))]
    if now is None:
        gone = Evidence("drift", "there is no reply", "/ending", locked.reply.ending, None, answer.said)
        return [check.finding(Severity.ERROR, f"{label}: it answered when it was locked, and now does not.", [gone])]
    results = compare_reply(check, label, locked.reply.without(answer.probe.varies), now.reply, answer.said)
    if answer.watched.sensor_failure:
        return [
            *results,
            Check("contract.effects", seen.name, locked.tool).sensor_failed(answer.watched.sensor_failure),
        ]
    return results + compare_effects(seen.name, locked, now, answer.watched.evidence)


def _not_run(server: str, probe: LockedProbe, why: str) -> Result:
    message = f"The locked probe ({call_label(probe.arguments).removeprefix('Called ')}) did not run: {why}."
    return Check("contract.response", server, probe.tool).not_tested(Reason.EVIDENCE_MISSING, message)


def _unlocked_probe(seen: Visit, index: int, entry: LockedServer, lock: LockFile) -> list[Result]:
    """Compare a probe that is not locked with its tool's shape from recorded traffic, if the lock has one."""
    probe, now = seen.answers[index].probe, seen.as_locked(index)
    check, label = Check("contract.response", seen.name, probe.tool), call_label(seen.portable(probe.arguments))
    if now is None or probe.fails or probe.tool not in entry.traffic:
        return [check.not_tested(Reason.EVIDENCE_MISSING, f"{label}: this probe is not locked. Run `toolvet lock`.")]
    recorded = entry.traffic[probe.tool].without(probe.varies)
    found = compare_reply(check, label, recorded, now.reply, seen.answers[index].said)
    return located(found, lock, f"/traffic/{escape(probe.tool)}")


def _unprobed(seen: Visit, entry: LockedServer) -> Iterator[Result]:
    called = {probe.tool for probe in entry.probes} | {answer.probe.tool for answer in seen.answers}
    if tools := [name for name in (seen.declared and seen.declared.tools) or () if name not in called]:
        names = ", ".join(one_line(name, 60) for name in tools[:_MOST_NAMES]) + ", …" * (len(tools) > _MOST_NAMES)
        advice = 'Add "probes", or run `toolvet lock --explore`.'
        message = f"No probe calls {count(len(tools), 'tool')}, so a changed reply would go unseen: {names}. {advice}"
        yield Check("contract.response", seen.name).not_tested(Reason.EVIDENCE_MISSING, message)
