"""Compare an observation of a server with that server's entry in the lock."""

from collections.abc import Iterator

from msgspec.structs import replace

from toolvet.contract.check.observation import ServerObservation
from toolvet.contract.drift import add_locations, call_label, compare_declarations, compare_effects, compare_reply
from toolvet.contract.drift.probes import STAND_IN_REPLY, compare_probe_reply
from toolvet.contract.lock import LockedProbe, LockedServer, call_keys
from toolvet.contract.lock_file import LockFile
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.schema import escape
from toolvet.core.text import count, one_line

_MAX_NAMES_SHOWN = 8


def match_locked_probes(observation: ServerObservation, entry: LockedServer) -> dict[int, int]:
    """Map the index of each configured probe that is locked to its index in the lock entry."""
    user_probes = {index: probe for index, probe in enumerate(entry.probes) if probe.origin == "user"}
    lock_indexes = dict(
        zip(call_keys((probe.tool, probe.arguments) for probe in user_probes.values()), user_probes, strict=True)
    )
    configured_keys = call_keys(
        (probe_result.probe.tool, observation.placeholders(probe_result.probe.arguments))
        for probe_result in observation.probe_results
    )
    return {index: lock_indexes[key] for index, key in enumerate(configured_keys) if key in lock_indexes}


def compare_with_lock(observation: ServerObservation, entry: LockedServer, lock: LockFile) -> tuple[list[Result], int]:
    """Return the drift results, and the number of the user's locked probes that could not run."""
    if observation.declared is None:
        checks = ["contract.tools", *(["contract.response"] if entry.probes else [])]
        skip_reason = "The server's tools could not be listed, so nothing was compared with the lock."
        return [Check(name, observation.name).not_tested(Reason.EVIDENCE_MISSING, skip_reason) for name in checks], 0
    results = add_locations(compare_declarations(observation.name, entry, observation.declared), lock)
    lock_indexes = match_locked_probes(observation, entry)
    for index in range(len(observation.probe_results)):
        if index in lock_indexes:
            probe_drift = compare_probe(observation, index, entry.probes[lock_indexes[index]])
            results += add_locations(probe_drift, lock, f"/probes/{lock_indexes[index]}")
        else:
            results += _compare_unlocked_probe(observation, index, entry, lock)
    dropped = [
        lock_index
        for lock_index, probe in enumerate(entry.probes)
        if probe.origin == "user" and lock_index not in lock_indexes.values()
    ]
    for lock_index in dropped:
        reason = "the configuration no longer has this probe. Run `toolvet lock` if you removed it on purpose"
        results += add_locations(
            [_report_not_run(observation.name, entry.probes[lock_index], reason)], lock, f"/probes/{lock_index}"
        )
    not_run = sum(not observation.probe_results[index].was_called for index in lock_indexes)
    return [*results, *_report_unprobed_tools(observation, entry)], len(dropped) + not_run


def compare_probe(observation: ServerObservation, index: int, locked: LockedProbe) -> list[Result]:
    """Compare the reply and the effects of the probe at `index` with the locked probe."""
    probe_result, current = observation.probe_results[index], observation.to_locked_probe(index)
    check, label = Check("contract.response", observation.name, locked.tool), call_label(locked.arguments)
    if not probe_result.was_called:
        return [_report_not_run(observation.name, locked, one_line(probe_result.reply_text))]
    if current is None:
        no_reply = Evidence("drift", "there is no reply", "/ending", locked.reply.ending, None, probe_result.reply_text)
        return [
            check.finding(Severity.ERROR, f"{label}: it answered when it was locked, and now does not.", [no_reply])
        ]
    expected = replace(locked, reply=locked.reply.ignore_pointers(probe_result.probe.varies))
    results = compare_probe_reply(check, expected, current, probe_result.reply_text)
    if probe_result.effects.sensor_failure:
        return [
            *results,
            Check("contract.effects", observation.name, locked.tool).sensor_failed(probe_result.effects.sensor_failure),
        ]
    return results + compare_effects(observation.name, locked, current, probe_result.effects.evidence)


def _report_not_run(server: str, probe: LockedProbe, reason: str) -> Result:
    message = f"The locked probe ({call_label(probe.arguments).removeprefix('Called ')}) did not run: {reason}."
    return Check("contract.response", server, probe.tool).not_tested(Reason.EVIDENCE_MISSING, message)


def _compare_unlocked_probe(
    observation: ServerObservation, index: int, entry: LockedServer, lock: LockFile
) -> list[Result]:
    """Compare a probe that is not locked with its tool's shape from recorded traffic, if the lock has one."""
    probe, current = observation.probe_results[index].probe, observation.to_locked_probe(index)
    check, label = (
        Check("contract.response", observation.name, probe.tool),
        call_label(observation.placeholders(probe.arguments)),
    )
    if current is None or probe.fails or probe.tool not in entry.traffic:
        return [check.not_tested(Reason.EVIDENCE_MISSING, f"{label}: this probe is not locked. Run `toolvet lock`.")]
    if current.stand_in:
        return [check.not_tested(Reason.EVIDENCE_MISSING, STAND_IN_REPLY)]
    recorded = entry.traffic[probe.tool].ignore_pointers(probe.varies)
    probe_drift = compare_reply(check, label, recorded, current.reply, observation.probe_results[index].reply_text)
    return add_locations(probe_drift, lock, f"/traffic/{escape(probe.tool)}")


def _report_unprobed_tools(observation: ServerObservation, entry: LockedServer) -> Iterator[Result]:
    called = {probe.tool for probe in entry.probes} | {
        probe_result.probe.tool for probe_result in observation.probe_results
    }
    if tools := [name for name in (observation.declared and observation.declared.tools) or () if name not in called]:
        names = ", ".join(one_line(name, 60) for name in tools[:_MAX_NAMES_SHOWN]) + ", …" * (
            len(tools) > _MAX_NAMES_SHOWN
        )
        advice = 'Add "probes", or run `toolvet lock --explore`.'
        message = f"No probe calls {count(len(tools), 'tool')}, so a changed reply would go unseen: {names}. {advice}"
        yield Check("contract.response", observation.name).not_tested(Reason.EVIDENCE_MISSING, message)
