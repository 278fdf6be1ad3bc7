"""Check servers: health, lint, and drift from the lock."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from toolvet.check import groups
from toolvet.check.against_lock import drift, locked_places
from toolvet.check.fleet import on_each
from toolvet.check.health import health
from toolvet.check.variants import of_variant, variant_differences
from toolvet.check.visit import Plan, Progress, Visit, quiet, visit
from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.contract import Inventory, LockFile
from toolvet.contract.drift import located
from toolvet.errors import IncompleteError
from toolvet.results import Check, Reason, Report, Result, Severity, State
from toolvet.text import count
from toolvet.wire import Cause

Health = Literal["up", "down", "credentials", "unknown"]


class Options(Struct, frozen=True, kw_only=True):
    lint: bool = True
    auth: bool = False
    repeat: int = 1
    concurrency: int = 1
    needs_lock: bool = True
    """Whether the check counts as incomplete when there is no lock."""


class Checkup(Struct, kw_only=True):
    """The results of checking one server."""

    name: str
    health: Health = "unknown"
    results: list[Result] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    """The reasons why parts of the check could not run."""
    timings: dict[str, float] = field(default_factory=dict)
    inventory: Inventory | None = None

    def lacks(self, gap: str) -> None:
        self.incomplete.append(f"{self.name}: {gap}")


async def check_servers(
    config: Config, names: Sequence[str], lock: LockFile | None, options: Options, progress: Progress = quiet
) -> Report:
    """Check the named servers concurrently and return one report.

    Bad settings raise `UsageError` before any server starts. After that, a failing server does not stop the others.
    """
    checkups = await on_each(config, names, lambda name, say: check_server(config, name, lock, options, say), progress)
    results = [result for checkup in checkups for result in checkup.results]
    incomplete = [gap for checkup in checkups for gap in checkup.incomplete]
    together = list(_left_behind(config, names, lock))
    if options.lint:
        from toolvet.contract.lint import lint_together

        together += lint_together({each.name: each.inventory for each in checkups if each.inventory})
    results += _reproducible(together, config, (), lock, options)
    if lock is None and options.needs_lock:
        incomplete.append("There is no lock, so drift was not checked. Run `toolvet lock`, or pass --no-lock.")
    servers = {each.name: _summary(each) for each in checkups}
    return Report(command="check", results=results, incomplete=incomplete, sections={"servers": servers})


async def check_server(
    config: Config, name: str, lock: LockFile | None, options: Options, progress: Progress = quiet
) -> Checkup:
    """Check one server, and report any failure of the server as a result.

    The only error raised is `UsageError`, for a mistake in the user's files.
    """
    checkup = Checkup(name=name)
    try:
        seen = await visit(config, name, Plan(repeat=options.repeat, concurrency=options.concurrency), progress)
        checkup.health, checkup.timings, checkup.inventory = _health_of(seen), seen.timings, seen.inventory
        _judge(checkup, seen, config, lock, options)
        await _against_lock(checkup, seen, config, lock, progress)
        await _variants(checkup, seen, config, lock, options, progress)
    except IncompleteError as error:
        checkup.results.append(Check("health.start", name).not_tested(Reason.CAPABILITY_ABSENT, str(error)))
        checkup.lacks("The server must run in a sandbox, and could not be started in one.")
    if options.auth:
        from toolvet.check.auth import check_auth

        checkup.results += await check_auth(config, name)
    if any(result.check.startswith("health.") and result.fails(Severity.ERROR) for result in checkup.results):
        checkup.health = "down"
    checkup.results = _reproducible(checkup.results, config, [name] if config.path else [], lock, options)
    return checkup


def _judge(checkup: Checkup, seen: Visit, config: Config, lock: LockFile | None, options: Options) -> None:
    entry = lock.lock.servers.get(seen.name) if lock else None
    stages = health(seen, locked_places(seen, entry) if entry else ())
    only_explored = not seen.answers and entry and any(probe.origin == "explored" for probe in entry.probes)
    checkup.results += [result for result in stages if not (only_explored and result.check == "health.probes")]
    if _health_of(seen) == "credentials":
        checkup.lacks("The credentials were refused, which says nothing about the server's health.")
    if options.lint:
        from toolvet.contract.lint import lint

        server = config.server(seen.name)
        argv = [server.command, *server.args] if server.command else []
        checkup.results += lint(seen.name, seen.inventory, seen.events, argv=argv, token_budget=server.token_budget)


async def _against_lock(
    checkup: Checkup, seen: Visit, config: Config, lock: LockFile | None, progress: Progress
) -> None:
    entry = lock.lock.servers.get(seen.name) if lock else None
    if lock is None or entry is None:
        lack = f"The lock does not have this server. Run `toolvet lock {seen.name}`." if lock else "There is no lock."
        checkup.results.append(Check("contract.tools", seen.name).not_tested(Reason.EVIDENCE_MISSING, lack))
        if lock:
            checkup.lacks(lack)
        return
    results, not_run = drift(seen, entry, lock)
    checkup.results += results
    if not_run:
        checkup.lacks(f"{count(not_run, 'locked probe')} could not run.")
    if seen.declared:
        results, gaps = await groups.replay(config, seen.name, entry, lock, progress)
        checkup.results += results
        for gap in gaps:
            checkup.lacks(gap)


async def _variants(
    checkup: Checkup, main: Visit, config: Config, lock: LockFile | None, options: Options, progress: Progress
) -> None:
    """Check the server's variants one after another, because they may share their data."""
    said = {(result.check, result.tool, result.message) for result in checkup.results}
    for variant in config.server(main.name).variants:
        seen = await visit(config, main.name, Plan(variant=variant), progress)
        own = Checkup(name=main.name)
        _judge(own, seen, config, lock, options)
        fresh = [
            result
            for result in own.results
            if (result.check, result.tool, result.message) not in said
            and (result.check.startswith("health.") or result.state is State.FINDING)
        ]
        checkup.results += [*of_variant(variant, fresh), *variant_differences(variant, main, seen)]
        checkup.incomplete += [f'{gap} (variant "{variant}")' for gap in own.incomplete]


def _health_of(seen: Visit) -> Health:
    refused_under_load = seen.load and any(series.refused for series in seen.load.series)
    causes = [seen.failure and seen.failure.cause, *(answer.silence for answer in seen.answers)]
    if Cause.CREDENTIALS in causes or refused_under_load:
        return "credentials"
    return "down" if seen.failure else "up"


def _left_behind(config: Config, names: Sequence[str], lock: LockFile | None) -> list[Result]:
    if lock is None or config.path is None or set(names) != config.servers.keys():
        return []
    message = "The lock has this server, and the configuration does not. Run `toolvet lock` if it is meant to be gone."
    gone = [name for name in lock.lock.servers if name not in config.servers]
    return located((Check("contract.servers", name).finding(Severity.WARNING, message) for name in gone), lock)


def _reproducible(
    results: list[Result], config: Config, names: Sequence[str], lock: LockFile | None, options: Options
) -> list[Result]:
    words = ["check", *names, *["--auth"] * options.auth]
    if lock and lock.path.absolute() != config.lock_path:
        words += ["--lock", str(lock.path)]
    elif not lock:
        words.append("--no-lock")
    if options.repeat > 1:
        words += ["--repeat", str(options.repeat), "--concurrency", str(options.concurrency)]
    command = command_line(config, *words)
    needs_one = (State.FINDING, State.SENSOR_FAILED)
    return [replace(each, reproduce=each.reproduce or command) if each.state in needs_one else each for each in results]


def _summary(checkup: Checkup) -> dict[str, object]:
    listed = checkup.inventory or Inventory()
    seconds = {stage: round(time, 6) for stage, time in checkup.timings.items()}
    return {"health": checkup.health, "protocol": listed.revision, "transport": listed.transport, "seconds": seconds}
