"""Observe servers and write their entries to the lock. A server that cannot be fully observed keeps its old entry."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from toolvet.check import groups
from toolvet.check.fleet import on_each
from toolvet.check.visit import Plan, Progress, Visit, quiet, visit
from toolvet.config import Config
from toolvet.contract import LockedProbe, LockedServer, reply_changes
from toolvet.contract.lock_file import entries, update_lock
from toolvet.contract.replies import ENDINGS, Reply
from toolvet.errors import IncompleteError, ToolvetError
from toolvet.results import Severity
from toolvet.text import did_you_mean, one_line
from toolvet.wire import Cause


class Locked(Struct, kw_only=True):
    """The outcome of locking one server: its previous entry, and its new entry or an error."""

    name: str
    before: LockedServer | None = None
    entry: LockedServer | None = None
    error: ToolvetError | None = None
    """The reason why there is no new entry."""
    warnings: list[str] = field(default_factory=list)


async def lock_servers(
    config: Config,
    names: Sequence[str],
    path: Path,
    *,
    samples: int = 1,
    explore_seed: int | None = None,
    progress: Progress = quiet,
) -> list[Locked]:
    """Lock the named servers in the file at `path`.

    With `explore_seed`, the explorer adds probes. When all servers of a configuration file are locked, the entries of
    servers that it does not have are removed.
    """
    before = entries(path)

    async def one(name: str, say: Progress) -> Locked:
        locked = Locked(name=name, before=before.get(name))
        try:
            entry = _entry(await visit(config, name, Plan(samples=samples), say), locked)
            explored = await _explored(config, locked, entry, explore_seed, say)
            locked.entry = replace(entry, probes=(*entry.probes, *explored))
        except ToolvetError as error:
            if error.exit_code == 2:
                raise
            locked.error = error
        return locked

    outcomes = await on_each(config, names, one, progress)
    if fresh := {each.name: each.entry for each in outcomes if each.entry}:
        is_everything = config.path is not None and set(names) == config.servers.keys()
        update_lock(path, fresh, keep={*config.servers, *config.skipped} if is_everything else None)
    return outcomes


def _entry(seen: Visit, locked: Locked) -> LockedServer:
    if seen.failure or seen.declared is None:
        raise seen.failure or IncompleteError("the server's tools could not be listed")
    probes = [_probe(seen, index, locked.warnings) for index in range(len(seen.answers))]
    entry = replace(seen.declared, probes=tuple(filter(None, probes)))
    return replace(entry, traffic=_still_true(locked.before, entry)) if locked.before else entry


def _probe(seen: Visit, index: int, warnings: list[str]) -> LockedProbe | None:
    answer, tools = seen.answers[index], (seen.declared and seen.declared.tools) or {}
    probe, name = answer.probe, f"probe {index + 1} ({one_line(answer.probe.tool)})"
    if answer.silence:
        error = IncompleteError if answer.silence is Cause.CREDENTIALS else ToolvetError
        raise error(f'server "{seen.name}" gave no reply to {name}: {answer.said}')
    if answer.watched and answer.watched.sensor_failure:
        raise IncompleteError(f'server "{seen.name}": a sensor failed in {name}: {answer.watched.sensor_failure}')
    if answer.reply is None:
        warnings.append(f"{name} did not run, and is not locked: {answer.said}")
    elif answer.reply.ending != "success" and not probe.fails:
        unlisted = "" if probe.tool in tools else f" The server does not list it.{did_you_mean(probe.tool, tools)}"
        how = ENDINGS[answer.reply.ending]
        warnings.append(f"{name} is locked as failing, with {how}: {one_line(answer.said)}{unlisted}")
    elif answer.reply.ending == "success" and probe.fails:
        warnings.append(f'{name} worked, although it says "fails: true"')
    warnings += [f"{name}: {unmet}" for unmet in answer.unmet]
    return seen.as_locked(index)


async def _explored(
    config: Config, locked: Locked, entry: LockedServer, seed: int | None, progress: Progress
) -> list[LockedProbe]:
    if seed is not None:
        from toolvet.check.explored import explore

        found = await explore(config, locked.name, seed=seed, progress=progress)
        return await groups.record(config, locked.name, found, progress)
    before = locked.before or LockedServer()
    known = groups.locked_groups(locked.name, before)
    still_listed = [[probe for probe in group.values() if probe.tool in (entry.tools or ())] for group in known]
    try:
        return await groups.record(config, locked.name, [group for group in still_listed if group], progress)
    except IncompleteError as error:
        locked.warnings.append(f"the explored probes could not run, so their lock entries are unchanged: {error}")
        return [probe for probe in before.probes if probe.origin == "explored"]


def _still_true(before: LockedServer, entry: LockedServer) -> dict[str, Reply]:
    """Return the shapes from recorded traffic to keep: those whose tool exists and that no probe contradicts."""
    contradicted = {
        probe.tool
        for probe in entry.probes
        if probe.tool in before.traffic and probe.reply.ending == "success"
        for change in reply_changes(before.traffic[probe.tool], probe.reply)
        if change.severity is Severity.ERROR
    }
    return {tool: reply for tool, reply in before.traffic.items() if tool in set(entry.tools or ()) - contradicted}
