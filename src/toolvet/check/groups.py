"""Record and replay the probes that the explorer found. Each group runs in a fresh sandbox, never outside one."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from toolvet.check.against_lock import compare_probe
from toolvet.check.probing import Answer
from toolvet.check.visit import Plan, Progress, Visit, quiet, visit
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.variables import references
from toolvet.contract import LockedProbe, LockedServer, LockFile, reply_changes
from toolvet.contract.drift import located
from toolvet.errors import IncompleteError, UsageError
from toolvet.results import Check, Reason, Result, Severity
from toolvet.text import one_line


def locked_groups(name: str, entry: LockedServer) -> list[dict[int, Probe]]:
    """Return the entry's groups of explored probes. Each group maps a probe's index in the lock to the probe."""
    groups: dict[int, dict[int, Probe]] = {}
    for place, locked in enumerate(entry.probes):
        if locked.origin == "explored":
            group = groups.setdefault(locked.group, {})
            group[place] = _as_probe(name, locked, {saved for earlier in group.values() for saved in earlier.save})
    return list(groups.values())


async def record(config: Config, name: str, groups: Sequence[Sequence[Probe]], progress: Progress) -> list[LockedProbe]:
    """Run each group twice, and return its probes up to the first one on which the two runs disagree.

    An unstable probe would cause false alarms in later checks.
    """
    runs: list[tuple[Visit, Visit]] = []
    for number, probes in enumerate(groups, 1):
        progress(f"{name}: recording explored group {number} of {len(groups)}")
        first, second = [await visit(config, name, Plan(probes=probes), quiet) for _ in range(2)]
        if failure := first.failure or second.failure:
            raise IncompleteError(f"in the sandbox, the {failure}")
        runs.append((first, second))
    background = {effect for pair in runs for run in pair for effect in run.background}
    kept = filter(None, (list(_stable(first, second, background)) for first, second in runs))
    return [replace(probe, group=number) for number, group in enumerate(kept) for probe in group]


async def replay(
    config: Config, name: str, entry: LockedServer, lock: LockFile, progress: Progress
) -> tuple[list[Result], list[str]]:
    """Run the locked explored probes. Return the drift results, and the reasons why any probe could not run."""
    results: list[Result] = []
    gaps: list[str] = []
    groups = locked_groups(name, entry)
    for number, group in enumerate(groups, 1):
        progress(f"{name}: replaying explored group {number} of {len(groups)}")
        try:
            seen = await visit(config, name, Plan(probes=list(group.values())), quiet)
            if seen.failure:
                raise IncompleteError(f"in the sandbox, the {seen.failure}")
        except IncompleteError as error:
            lack = f"The explored probes run only in a sandbox: {error}"
            checks = (Check(check, name) for check in ("contract.response", "contract.effects"))
            return [*results, *(each.not_tested(Reason.CAPABILITY_ABSENT, lack) for each in checks)], [lack]
        for index, place in enumerate(group):
            results += located(compare_probe(seen, index, entry.probes[place]), lock, f"/probes/{place}")
        if not all(answer.was_made for answer in seen.answers):
            gaps = ["Some of the server's explored probes could not run."]
    return results, gaps


def _as_probe(name: str, locked: LockedProbe, saved: set[str]) -> Probe:
    try:
        probe = Probe(locked.tool, locked.arguments, save=locked.save)
        for reference in (each for text in probe.texts for each in references(text)):
            # A lock gets less review than a configuration, so it may not read the environment or a file.
            if reference.source != "env" or reference.name not in {"workspace", *saved}:
                raise ValueError(f"it uses the variable {one_line(reference.name)}, which no earlier probe saves")
    except ValueError as error:
        raise UsageError(
            f"the lock's explored probe of {name}/{one_line(locked.tool)} is damaged: {error}.\n"
            "Restore the lock from version control, or run `toolvet lock --explore`."
        ) from None
    return probe


def _stable(first: Visit, second: Visit, background: set[str]) -> Iterator[LockedProbe]:
    """Yield a group's probes in locked form, stopping at the first whose replies differ between the two runs."""
    both = replace(first, later_samples=[second.answers])
    pairs = list(zip(first.answers, second.answers, strict=True))
    differences = [_effects(once) ^ _effects(again) for once, again in pairs]
    # Periodic network traffic is attributed to whichever call is running, so it is unsteady for every probe.
    wandering = {effect for effects in differences for effect in effects if effect.startswith("network")}
    for index, (once, again) in enumerate(pairs):
        locked = both.as_locked(index, background)
        if not (locked and once.reply and again.reply) or once.reply.ending != again.reply.ending:
            return
        if any(change.severity is Severity.ERROR for change in reply_changes(once.reply, again.reply)):
            return
        if locked.effects is None:
            raise IncompleteError(f"a sensor failed: {once.watched and once.watched.sensor_failure}")
        probe, unsteady = once.probe, tuple(sorted({*locked.unsteady, *differences[index], *wandering}))
        yield replace(locked, origin="explored", arguments=probe.arguments, save=probe.save, unsteady=unsteady)


def _effects(answer: Answer) -> set[str]:
    return set((answer.watched and answer.watched.effects) or ())
