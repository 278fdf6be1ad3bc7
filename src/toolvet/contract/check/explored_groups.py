"""Record and replay the probes that the explorer found. Each group runs in a fresh sandbox, never outside one."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.variables import find_references
from toolvet.contract.check.against_lock import compare_probe
from toolvet.contract.check.observation import (
    ObservationPlan,
    Progress,
    ServerObservation,
    ignore_progress,
    observe_server,
)
from toolvet.contract.check.probing import ProbeResult
from toolvet.contract.drift import add_locations, reply_changes
from toolvet.contract.lock import LockedProbe, LockedServer
from toolvet.contract.lock_file import LockFile
from toolvet.core.errors import IncompleteError, UsageError
from toolvet.core.results import Check, Reason, Result, Severity
from toolvet.core.text import one_line


def read_groups(name: str, entry: LockedServer) -> list[dict[int, Probe]]:
    """Return the entry's groups of explored probes. Each group maps a probe's index in the lock to the probe."""
    groups: dict[int, dict[int, Probe]] = {}
    for lock_index, locked in enumerate(entry.probes):
        if locked.origin == "explored":
            group = groups.setdefault(locked.group, {})
            group[lock_index] = _to_probe(name, locked, {saved for earlier in group.values() for saved in earlier.save})
    return list(groups.values())


async def record(config: Config, name: str, groups: Sequence[Sequence[Probe]], progress: Progress) -> list[LockedProbe]:
    """Run each group twice, and return its probes up to the first one on which the two runs disagree.

    An unstable probe would cause false alarms in later checks.
    """
    runs: list[tuple[ServerObservation, ServerObservation]] = []
    for number, probes in enumerate(groups, 1):
        progress(f"{name}: recording explored group {number} of {len(groups)}")
        first, second = [
            await observe_server(config, name, ObservationPlan(probes=probes), ignore_progress) for _ in range(2)
        ]
        if failure := first.failure or second.failure:
            raise IncompleteError(f"in the sandbox, the {failure}")
        runs.append((first, second))
    background = {effect for pair in runs for run in pair for effect in run.background_effects}
    kept = filter(None, (list(_keep_stable_probes(first, second, background)) for first, second in runs))
    return [replace(probe, group=number) for number, group in enumerate(kept) for probe in group]


async def replay(
    config: Config, name: str, entry: LockedServer, lock: LockFile, progress: Progress
) -> tuple[list[Result], list[str]]:
    """Run the locked explored probes. Return the drift results, and the reasons why any probe could not run."""
    results: list[Result] = []
    incomplete: list[str] = []
    groups = read_groups(name, entry)
    for number, group in enumerate(groups, 1):
        progress(f"{name}: replaying explored group {number} of {len(groups)}")
        try:
            observation = await observe_server(
                config, name, ObservationPlan(probes=list(group.values())), ignore_progress
            )
            if observation.failure:
                raise IncompleteError(f"in the sandbox, the {observation.failure}")
        except IncompleteError as error:
            skip_reason = f"The explored probes run only in a sandbox: {error}"
            checks = (Check(check, name) for check in ("contract.response", "contract.effects"))
            return [*results, *(each.not_tested(Reason.CAPABILITY_ABSENT, skip_reason) for each in checks)], [
                skip_reason
            ]
        for index, lock_index in enumerate(group):
            results += add_locations(
                compare_probe(observation, index, entry.probes[lock_index]), lock, f"/probes/{lock_index}"
            )
        if not all(probe_result.was_called for probe_result in observation.probe_results):
            incomplete = ["Some of the server's explored probes could not run."]
    return results, incomplete


def _to_probe(name: str, locked: LockedProbe, saved: set[str]) -> Probe:
    try:
        probe = Probe(locked.tool, locked.arguments, save=locked.save)
        for reference in (each for text in probe.argument_strings for each in find_references(text)):
            # A lock gets less review than a configuration, so it may not read the environment or a file.
            if reference.source != "env" or reference.name not in {"workspace", "project", *saved}:
                raise ValueError(f"it uses the variable {one_line(reference.name)}, which no earlier probe saves")
    except ValueError as error:
        raise UsageError(
            f"the lock's explored probe of {name}/{one_line(locked.tool)} is damaged: {error}.\n"
            "Restore the lock from version control, or run `toolvet lock --explore`."
        ) from None
    return probe


def _keep_stable_probes(
    first: ServerObservation, second: ServerObservation, background: set[str]
) -> Iterator[LockedProbe]:
    """Yield a group's probes in locked form, stopping at the first whose replies differ between the two runs."""
    merged = replace(first, later_samples=[second.probe_results])
    pairs = list(zip(first.probe_results, second.probe_results, strict=True))
    differences = [_effect_labels(in_first) ^ _effect_labels(in_second) for in_first, in_second in pairs]
    # Periodic network traffic is attributed to whichever call is running, so it is unsteady for every probe.
    periodic_traffic = {effect for effects in differences for effect in effects if effect.startswith("network")}
    for index, (in_first, in_second) in enumerate(pairs):
        locked = merged.to_locked_probe(index, background)
        if not (locked and in_first.reply and in_second.reply) or in_first.reply.ending != in_second.reply.ending:
            return
        changes = () if locked.stand_in else reply_changes(in_first.reply, in_second.reply)
        if any(change.severity is Severity.ERROR for change in changes):
            return
        if locked.effects is None:
            raise IncompleteError(f"a sensor failed: {in_first.effects.sensor_failure}")
        probe, unsteady = in_first.probe, tuple(sorted({*locked.unsteady, *differences[index], *periodic_traffic}))
        yield replace(locked, origin="explored", arguments=probe.arguments, save=probe.save, unsteady=unsteady)


def _effect_labels(probe_result: ProbeResult) -> set[str]:
    effects = probe_result.effects
    return {*(effects.labels or ()), *(operation.label for operation in effects.operations or ())}
