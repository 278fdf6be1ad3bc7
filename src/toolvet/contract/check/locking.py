"""Observe servers and write their entries to the lock. Whatever cannot be observed keeps its old entry."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from toolvet.config import Config
from toolvet.contract.check import explored_groups
from toolvet.contract.check.capable_client import list_capable_tools
from toolvet.contract.check.concurrency import run_on_servers
from toolvet.contract.check.content import lock_content
from toolvet.contract.check.observation import (
    ObservationPlan,
    Progress,
    ServerObservation,
    ignore_progress,
    observe_server,
)
from toolvet.contract.drift import reply_changes
from toolvet.contract.lock import LockedProbe, LockedServer
from toolvet.contract.lock_file import read_entries, update_lock
from toolvet.core.errors import IncompleteError, ToolvetError
from toolvet.core.results import Severity
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.wire import Cause, Json
from toolvet.servers.client import ServerError
from toolvet.servers.content.requests import names_content
from toolvet.servers.replies import ENDING_LABELS, LockedReply


class LockOutcome(Struct, kw_only=True):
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
    live_writes: bool = False,
    progress: Progress = ignore_progress,
) -> list[LockOutcome]:
    """Lock the named servers in the file at `path`.

    With `explore_seed`, the explorer adds probes. `live_writes` lets it change real services while it explores; the
    probes that it finds are recorded and replayed without that right. When all servers of a configuration file are
    locked, the entries of servers that it does not have are removed.
    """
    before = read_entries(path)

    def not_locked(name: str, error: ToolvetError) -> LockOutcome:
        return LockOutcome(name=name, before=before.get(name), error=error)

    async def lock_one(name: str, server_progress: Progress) -> LockOutcome:
        outcome = LockOutcome(name=name, before=before.get(name))
        try:
            entry = _build_entry(
                await observe_server(config, name, ObservationPlan(samples=samples, is_for_lock=True), server_progress),
                outcome,
            )
            entry = replace(entry, capable_tools=await _lock_capable_tools(config, outcome, entry))
            explored = await _lock_explored_probes(config, outcome, entry, explore_seed, live_writes, server_progress)
            outcome.entry = replace(entry, probes=(*entry.probes, *explored))
        except ToolvetError as error:
            if error.exit_code == 2:
                raise
            outcome.error = error
        return outcome

    outcomes = await run_on_servers(config, names, lock_one, not_locked, progress)
    if new_entries := {each.name: each.entry for each in outcomes if each.entry}:
        locks_all_servers = config.path is not None and set(names) == config.servers.keys()
        update_lock(path, new_entries, keep={*config.servers, *config.skipped} if locks_all_servers else None)
    return outcomes


def _build_entry(observation: ServerObservation, outcome: LockOutcome) -> LockedServer:
    if observation.failure or observation.declared is None:
        raise observation.failure or IncompleteError("the server's tools could not be listed")
    probes = [_lock_probe(observation, index, outcome.warnings) for index in range(len(observation.probe_results))]
    entry = replace(observation.declared, probes=tuple(filter(None, probes)), content=lock_content(observation))
    if unanswered := [each.probe.tool for each in observation.content_results if each.reply is None]:
        kept = [
            read for read in (outcome.before or entry).content if read.tool not in {each.tool for each in entry.content}
        ]
        entry = replace(entry, content=(*entry.content, *kept))
        outcome.warnings.append(f"{one_line(unanswered[0])} got no reply, so it and later reads stay as they were")
    if observation.list_failures and outcome.before:  # What is read, and with which values, comes from the lists.
        entry = replace(entry, content=outcome.before.content)
    for key, failure in observation.list_failures.items():
        earlier = getattr(outcome.before, key, None)
        entry = replace(entry, **{key: earlier})
        outcome.warnings.append(f"its {key} {'stay as they were' if earlier else 'are not'} locked: {failure.detail}")
    return replace(entry, traffic=_keep_valid_traffic(outcome.before, entry)) if outcome.before else entry


async def _lock_capable_tools(config: Config, outcome: LockOutcome, entry: LockedServer) -> dict[str, Json]:
    try:
        tools = await list_capable_tools(config, outcome.name, entry)
    except ServerError as error:
        outcome.warnings.append(f"the tools that it lists to a client with capabilities are not known: {error.detail}")
        return outcome.before.capable_tools if outcome.before else {}
    if differing := ", ".join(one_line(name) for name in tools if name in (entry.tools or ())):
        outcome.warnings.append(
            f'it declares these tools differently to a client with capabilities: {differing}. Read "capable_tools" '
            "in the lock, because that is what a host will show to its model"
        )
    return tools


def _lock_probe(observation: ServerObservation, index: int, warnings: list[str]) -> LockedProbe | None:
    probe_result, tools = observation.probe_results[index], (observation.declared and observation.declared.tools) or {}
    probe, name = probe_result.probe, f"probe {index + 1} ({one_line(probe_result.probe.tool)})"
    if probe_result.no_reply_cause:
        error = IncompleteError if probe_result.no_reply_cause is Cause.CREDENTIALS else ToolvetError
        raise error(f'server "{observation.name}" gave no reply to {name}: {probe_result.reply_text}')
    if probe_result.effects.sensor_failure:
        raise IncompleteError(
            f'server "{observation.name}": a sensor failed in {name}: {probe_result.effects.sensor_failure}'
        )
    if probe_result.reply is None:
        warnings.append(f"{name} did not run, and is not locked: {probe_result.reply_text}")
    elif probe_result.reply.ending != "success" and not probe.fails:
        is_listed = probe.tool in tools or names_content(probe.tool)
        unlisted = "" if is_listed else f" The server does not list it.{did_you_mean(probe.tool, tools)}"
        ending_label = ENDING_LABELS[probe_result.reply.ending]
        warnings.append(
            f"{name} is locked as failing, with {ending_label}: {one_line(probe_result.reply_text)}{unlisted}"
        )
    elif probe_result.reply.ending == "success" and probe.fails:
        warnings.append(f'{name} worked, although it says "fails: true"')
    warnings += [f"{name}: {unmet}" for unmet in probe_result.unmet]
    return observation.to_locked_probe(index)


async def _lock_explored_probes(
    config: Config, outcome: LockOutcome, entry: LockedServer, seed: int | None, live_writes: bool, progress: Progress
) -> list[LockedProbe]:
    if seed is not None:
        from toolvet.contract.check.sandboxed_probes import explore_probes

        new_groups = await explore_probes(config, outcome.name, seed=seed, live_writes=live_writes, progress=progress)
        return await explored_groups.record(config, outcome.name, new_groups, progress)
    before = outcome.before or LockedServer()
    old_groups = explored_groups.read_groups(outcome.name, before)
    still_listed = [[probe for probe in group.values() if probe.tool in (entry.tools or ())] for group in old_groups]
    try:
        return await explored_groups.record(config, outcome.name, [group for group in still_listed if group], progress)
    except IncompleteError as error:
        outcome.warnings.append(f"the explored probes could not run, so their lock entries are unchanged: {error}")
        return [probe for probe in before.probes if probe.origin == "explored"]


def _keep_valid_traffic(before: LockedServer, entry: LockedServer) -> dict[str, LockedReply]:
    """Return the shapes from recorded traffic to keep: those whose tool exists and that no probe contradicts."""
    contradicted = {
        probe.tool
        for probe in entry.probes
        if probe.tool in before.traffic and probe.reply.ending == "success" and not probe.stand_in
        for change in reply_changes(before.traffic[probe.tool], probe.reply)
        if change.severity is Severity.ERROR
    }
    return {tool: reply for tool, reply in before.traffic.items() if tool in set(entry.tools or ()) - contradicted}
