"""The output of `toolvet lock`, as terminal text and as JSON."""

import sys
from pathlib import Path

from toolvet.config.source import display_path
from toolvet.contract.check import LockOutcome
from toolvet.contract.drift import compare_servers
from toolvet.contract.lock import LockedServer
from toolvet.core.results import Result, State
from toolvet.core.text import count
from toolvet.core.wire import Json
from toolvet.report.outline import ERROR, NOTE, WARNING, mark_of, subject_of
from toolvet.report.screen import Screen, badge

_MAX_CHANGES = 10


def lock_json(outcomes: list[LockOutcome], path: Path, seed: int | None) -> Json:
    servers = {
        each.name: {
            "state": _lock_status(each),
            "error": each.error and str(each.error),
            "warnings": each.warnings,
            **(_count_contents(each.entry) if each.entry else {}),
        }
        for each in outcomes
    }
    changes = [result for each in outcomes for result in _find_changes(each)]
    return {"format": 1, "command": "lock", "lock": str(path), "seed": seed, "servers": servers, "results": changes}


def print_lock_summary(outcomes: list[LockOutcome], path: Path, seed: int | None) -> None:
    screen, errors = Screen(), Screen(sys.stderr)
    for each in outcomes:
        if each.entry:
            _print_server(screen, each, each.entry)
        else:
            errors.line(badge(ERROR), f" {each.error}")
            errors.line("Its entry in the lock is unchanged." if each.before else "It was not locked.", indent=2)
    if seed is not None:
        screen.line((f"Explored with seed {seed}.", "dim"))
    if any(each.entry for each in outcomes):
        screen.line(f"Wrote {display_path(path)}. Commit it, and run `toolvet check` to compare the servers with it.")


def _print_server(screen: Screen, locked: LockOutcome, entry: LockedServer) -> None:
    contents = [
        count(number, noun.removesuffix("s").replace("_", " "))
        for noun, number in _count_contents(entry).items()
        if number
    ]
    screen.line(
        (locked.name, "bold"), f"  {', '.join(contents) or 'nothing declared'}", (f"  {_lock_status(locked)}", "dim")
    )
    for warning in locked.warnings:
        screen.line(badge(WARNING), f" {warning}", indent=2)
    changes = _find_changes(locked)
    for result in changes[:_MAX_CHANGES]:
        screen.line(badge(mark_of(result)), f" {subject_of(result)}: {result.message}", indent=2)
    if len(changes) > _MAX_CHANGES:
        screen.line(f"… and {len(changes) - _MAX_CHANGES:,} more; `toolvet diff` shows all", indent=2)
    if made_up := {each.tool for each in entry.probes if each.stand_in}:
        note = (
            f" A stand-in answered for the service of {count(len(made_up), 'tool')}. "
            "Their operations are locked, but not the shapes of their replies."
        )
        screen.line(badge(NOTE), note, indent=2)
    text_only_tools = sorted(
        {each.tool for each in entry.probes if each.reply.ending == "success" and not each.reply.has_data} - made_up
    )
    if text_only_tools:
        note = (
            f" The replies of {', '.join(text_only_tools)} hold no structured data. "
            "The kind of reply is locked, but its wording is not checked."
        )
        screen.line(badge(NOTE), note, indent=2)
    if entry.tools and not entry.probes and not entry.traffic:
        screen.line(badge(NOTE), ' No reply is locked. Add "probes", or run `toolvet lock --explore`.', indent=2)


def _lock_status(locked: LockOutcome) -> str:
    if locked.entry is None:
        return "failed"
    return "new" if locked.before is None else "unchanged" if locked.entry == locked.before else "updated"


def _count_contents(entry: LockedServer) -> dict[str, int]:
    lists = {key: len(getattr(entry, key) or ()) for key in ("tools", "resources", "templates", "prompts")}
    explored = sum(probe.origin == "explored" for probe in entry.probes)
    probes = {"probes": len(entry.probes) - explored, "explored_probes": explored}
    return lists | probes | {"traffic_shapes": len(entry.traffic)}


def _find_changes(locked: LockOutcome) -> list[Result]:
    """Return the changes from the old lock entry to the new one, the most severe first."""
    if not locked.before or not locked.entry:
        return []
    found = [each for each in compare_servers(locked.name, locked.before, locked.entry) if each.state is State.FINDING]
    return sorted(found, key=lambda result: (ERROR, WARNING, NOTE).index(mark_of(result)))
