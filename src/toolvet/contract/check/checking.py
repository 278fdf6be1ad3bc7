"""Check servers: health, lint, and drift from the lock."""

from collections.abc import Sequence
from typing import Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.contract.check import explored_groups
from toolvet.contract.check.against_lock import compare_with_lock, match_locked_probes
from toolvet.contract.check.capable_client import list_capable_tools
from toolvet.contract.check.concurrency import run_on_servers
from toolvet.contract.check.content import check_content, compare_with_locked_content
from toolvet.contract.check.health import check_health
from toolvet.contract.check.observation import (
    ObservationPlan,
    Progress,
    ServerObservation,
    ignore_progress,
    observe_server,
)
from toolvet.contract.check.variants import compare_variant, label_with_variant
from toolvet.contract.drift import add_locations
from toolvet.contract.drift.server import compare_capable_tools
from toolvet.contract.lock import LockedServer
from toolvet.contract.lock_file import LockFile
from toolvet.core.errors import IncompleteError, ToolvetError, UsageError
from toolvet.core.results import Check, Reason, Report, Result, Severity, State
from toolvet.core.text import count
from toolvet.core.wire import Cause
from toolvet.servers.client import ServerError
from toolvet.servers.inventory import Inventory

Health = Literal["up", "down", "credentials", "unknown"]


class CheckOptions(Struct, frozen=True, kw_only=True):
    lint: bool = True
    auth: bool = False
    repeat: int = 1
    concurrency: int = 1
    needs_lock: bool = True
    """Whether the check counts as incomplete when there is no lock."""


class ServerCheck(Struct, kw_only=True):
    """The results of checking one server."""

    name: str
    health: Health = "unknown"
    results: list[Result] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    """The reasons why parts of the check could not run."""
    timings: dict[str, float] = field(default_factory=dict)
    inventory: Inventory | None = None

    @classmethod
    def not_started(cls, name: str, error: ToolvetError) -> Self:
        """Return the check of a server that its settings or this machine kept from starting."""
        reason = Reason.EVIDENCE_MISSING if isinstance(error, UsageError) else Reason.CAPABILITY_ABSENT
        result = Check("health.start", name).not_tested(reason, str(error))
        return cls(name=name, results=[result], incomplete=[f"{name}: {error}"])

    def mark_incomplete(self, reason: str) -> None:
        self.incomplete.append(f"{self.name}: {reason}")


class ServerSummary(Struct, frozen=True, kw_only=True):
    """How one server answered a check."""

    health: Health
    protocol: str | None
    transport: str | None
    seconds: dict[str, float]
    """How long each stage of the check took."""


class CheckReport(Report, kw_only=True):
    """The report of `toolvet check`."""

    command: str = "check"
    servers: dict[str, ServerSummary]


async def check_servers(
    config: Config,
    names: Sequence[str],
    lock: LockFile | None,
    options: CheckOptions,
    progress: Progress = ignore_progress,
) -> CheckReport:
    """Check the named servers concurrently and return one report.

    A server that fails, or whose settings are wrong, does not stop the others.
    """
    server_checks = await run_on_servers(
        config,
        names,
        lambda name, server_progress: check_server(config, name, lock, options, server_progress),
        ServerCheck.not_started,
        progress,
    )
    results = [result for server_check in server_checks for result in server_check.results]
    incomplete = [reason for server_check in server_checks for reason in server_check.incomplete]
    cross_server = list(_report_unconfigured_servers(config, names, lock))
    if options.lint:
        from toolvet.contract.lint import lint_across_servers

        cross_server += lint_across_servers({each.name: each.inventory for each in server_checks if each.inventory})
    results += _add_reproduce_commands(cross_server, config, (), lock, options)
    if lock is None and options.needs_lock:
        incomplete.append("There is no lock, so drift was not checked. Run `toolvet lock`, or pass --no-lock.")
    servers = {each.name: _summarize(each) for each in server_checks}
    return CheckReport(results=results, incomplete=incomplete, servers=servers)


async def check_server(
    config: Config, name: str, lock: LockFile | None, options: CheckOptions, progress: Progress = ignore_progress
) -> ServerCheck:
    """Check one server, and report any failure of the server as a result.

    The only error raised is `UsageError`, for a mistake in the user's files.
    """
    server_check = ServerCheck(name=name)
    try:
        observation = await observe_server(
            config, name, ObservationPlan(repeat=options.repeat, concurrency=options.concurrency), progress
        )
        server_check.health, server_check.timings, server_check.inventory = (
            _classify_health(observation),
            observation.timings,
            observation.inventory,
        )
        _check_health_and_lint(server_check, observation, config, lock, options)
        await _check_drift(server_check, observation, config, lock, progress)
        await _check_variants(server_check, observation, config, lock, options, progress)
    except IncompleteError as error:
        not_started = ServerCheck.not_started(name, error)
        server_check.results += not_started.results
        server_check.incomplete += not_started.incomplete
    if options.auth:
        from toolvet.contract.check.auth import check_auth

        server_check.results += await check_auth(config, name)
    if any(result.check.startswith("health.") and result.fails(Severity.ERROR) for result in server_check.results):
        server_check.health = "down"
    server_check.results = _add_reproduce_commands(
        server_check.results, config, [name] if config.path else [], lock, options
    )
    return server_check


def _check_health_and_lint(
    server_check: ServerCheck,
    observation: ServerObservation,
    config: Config,
    lock: LockFile | None,
    options: CheckOptions,
) -> None:
    entry = lock.lock.servers.get(observation.name) if lock else None
    health_results = check_health(observation, match_locked_probes(observation, entry) if entry else ())
    only_explored = (
        not observation.probe_results and entry and any(probe.origin == "explored" for probe in entry.probes)
    )
    server_check.results += [
        result for result in health_results if not (only_explored and result.check == "health.probes")
    ]
    server_check.results += check_content(observation)
    if _classify_health(observation) == "credentials":
        server_check.mark_incomplete("The credentials were refused, which says nothing about the server's health.")
    if options.lint:
        from toolvet.contract.lint import lint

        server = config.server(observation.name)
        argv = [server.command, *server.args] if server.command else []
        server_check.results += lint(
            observation.name, observation.inventory, observation.events, argv=argv, token_budget=server.token_budget
        )


async def _check_drift(
    server_check: ServerCheck, observation: ServerObservation, config: Config, lock: LockFile | None, progress: Progress
) -> None:
    entry = lock.lock.servers.get(observation.name) if lock else None
    if lock is None or entry is None:
        skip_reason = (
            f"The lock does not have this server. Run `toolvet lock {observation.name}`."
            if lock
            else "There is no lock."
        )
        server_check.results.append(
            Check("contract.tools", observation.name).not_tested(Reason.EVIDENCE_MISSING, skip_reason)
        )
        if lock:
            server_check.mark_incomplete(skip_reason)
        return
    results, not_run = compare_with_lock(observation, entry, lock)
    server_check.results += results + compare_with_locked_content(observation, entry, lock)
    if not_run:
        server_check.mark_incomplete(f"{count(not_run, 'locked probe')} could not run.")
    if observation.declared and entry.capable_tools:
        await _check_capable_tools(server_check, config, entry, observation.declared, lock)
    if observation.declared:
        results, reasons = await explored_groups.replay(config, observation.name, entry, lock, progress)
        server_check.results += results
        for reason in reasons:
            server_check.mark_incomplete(reason)


async def _check_capable_tools(
    server_check: ServerCheck, config: Config, entry: LockedServer, declared: LockedServer, lock: LockFile
) -> None:
    try:
        current = replace(declared, capable_tools=await list_capable_tools(config, server_check.name, declared))
    except ServerError as error:
        server_check.mark_incomplete(f"The tools could not be listed as a client with capabilities: {error.detail}")
    else:
        server_check.results += add_locations(compare_capable_tools(server_check.name, entry, current), lock)


async def _check_variants(
    server_check: ServerCheck,
    main: ServerObservation,
    config: Config,
    lock: LockFile | None,
    options: CheckOptions,
    progress: Progress,
) -> None:
    """Check the server's variants one after another, because they may share their data."""
    reported = {(result.check, result.tool, result.message) for result in server_check.results}
    for variant in config.server(main.name).variants:
        observation = await observe_server(config, main.name, ObservationPlan(variant=variant), progress)
        variant_check = ServerCheck(name=main.name)
        _check_health_and_lint(variant_check, observation, config, lock, options)
        new_results = [
            result
            for result in variant_check.results
            if (result.check, result.tool, result.message) not in reported
            and (result.check.startswith("health.") or result.state is State.FINDING)
        ]
        server_check.results += [
            *label_with_variant(variant, new_results),
            *compare_variant(variant, main, observation),
        ]
        server_check.incomplete += [f'{reason} (variant "{variant}")' for reason in variant_check.incomplete]


def _classify_health(observation: ServerObservation) -> Health:
    refused_under_load = observation.load and any(series.refused for series in observation.load.series)
    causes = [
        observation.failure and observation.failure.cause,
        *(failure.cause for failure in observation.list_failures.values()),
        *(probe_result.no_reply_cause for probe_result in observation.probe_results),
    ]
    if Cause.CREDENTIALS in causes or refused_under_load:
        return "credentials"
    return "down" if observation.failure else "up"


def _report_unconfigured_servers(config: Config, names: Sequence[str], lock: LockFile | None) -> list[Result]:
    if lock is None or config.path is None or set(names) != config.servers.keys():
        return []
    message = "The lock has this server, and the configuration does not. Run `toolvet lock` if it is meant to be gone."
    unconfigured = [name for name in lock.lock.servers if name not in config.servers]
    return add_locations(
        (Check("contract.servers", name).finding(Severity.WARNING, message) for name in unconfigured), lock
    )


def _add_reproduce_commands(
    results: list[Result], config: Config, names: Sequence[str], lock: LockFile | None, options: CheckOptions
) -> list[Result]:
    words = ["check", *names, *["--auth"] * options.auth]
    if lock and lock.path.absolute() != config.lock_path:
        words += ["--lock", str(lock.path)]
    elif not lock:
        words.append("--no-lock")
    if options.repeat > 1:
        words += ["--repeat", str(options.repeat), "--concurrency", str(options.concurrency)]
    command = command_line(config, *words)
    failing_states = (State.FINDING, State.SENSOR_FAILED)
    return [
        replace(each, reproduce=each.reproduce or command) if each.state in failing_states else each for each in results
    ]


def _summarize(server_check: ServerCheck) -> ServerSummary:
    inventory = server_check.inventory or Inventory()
    seconds = {stage: round(time, 6) for stage, time in server_check.timings.items()}
    return ServerSummary(
        health=server_check.health, protocol=inventory.revision, transport=inventory.transport, seconds=seconds
    )
