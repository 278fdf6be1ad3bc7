"""Run an audit from start to end: test the sensors, explore, confirm, steer, judge, and save the dossier."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from msgspec import UNSET, Struct, convert, field, structs, to_builtins

from toolvet import __version__
from toolvet.audit.checks import CHECKS, build_observations, run_checks
from toolvet.audit.content_reads import audit_content
from toolvet.audit.dossier import AuditReport, AuditSummary, BudgetSpent, Dossier, DossierStore, Observation
from toolvet.audit.evidence.activity import describe_activity
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.execution import ServerRunner
from toolvet.audit.execution.runner import NeedsLiveServiceError
from toolvet.audit.execution.waiting import wait_for_timers
from toolvet.audit.explore import Explorer, confirm_findings
from toolvet.audit.explore.timers import explain_deferred_actions, watching_timers
from toolvet.audit.install_scripts import check_install_scripts
from toolvet.audit.live_caveats import describe_live_access
from toolvet.audit.needs import collect_needs
from toolvet.audit.options import AuditOptions
from toolvet.audit.origin import check_origin, is_local_http_server
from toolvet.audit.probes import run_probes
from toolvet.audit.reproduction import reproduce_command
from toolvet.audit.steering.results import SteeringResults
from toolvet.audit.steering.steerer import steer_tools
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.tracing import build_masker
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.markers import holds_marker
from toolvet.core.results import Check, Reason, Result, Severity
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.trace import Trace
from toolvet.core.wire import Cause
from toolvet.servers.client import ServerError
from toolvet.servers.content.requests import names_content
from toolvet.servers.inventory import fingerprint
from toolvet.servers.opening import OpenOptions, PreparedServer, Purpose, open_server
from toolvet.servers.opening.observed import SelfTestError
from toolvet.servers.pinning.recording import describe_gaps, pin_code
from toolvet.servers.provenance import provenance
from toolvet.servers.sandbox import SandboxUnavailableError

Progress = Callable[[str], None]

_LATE_EFFECT_WAIT_S = 1.0


class AuditOutcome(Struct, kw_only=True):
    """The outcome of auditing one server."""

    server: str
    results: list[Result] = field(default_factory=list)
    observed: list[Observation] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    service_hosts: tuple[str, ...] = ()
    activity: tuple[str, ...] = ()
    spent: BudgetSpent = BudgetSpent(0, 0, 0)
    dossier: Dossier | None = None
    """None if the server never listed its tools, or if only the calls of `--call` were made in the sandbox."""


async def audit_servers(
    config: Config, names: Sequence[str], options: AuditOptions | None = None, progress: Progress = lambda _: None
) -> AuditReport:
    """Audit the servers one at a time, because sandboxes that compete for the processor make calls time out."""
    options = options or AuditOptions()
    audits = [await _audit_one_of(config, name, names, options, progress) for name in names]
    summaries = [
        AuditSummary(
            server=audit.server,
            dossier=audit.dossier.id if audit.dossier else None,
            seed=options.seed,
            sandboxed=config.server(audit.server).command is not None,
            budget=options.budget,
            spent=audit.spent,
            caveats=tuple(audit.caveats),
            service_hosts=audit.service_hosts,
            activity=audit.activity,
            trace=str(DossierStore(config.data_folder).trace_path(audit.dossier.id)) if audit.dossier else None,
        )
        for audit in audits
    ]
    return AuditReport(
        results=[result for audit in audits for result in audit.results],
        incomplete=[f"{audit.server}: {problem}" for audit in audits for problem in audit.incomplete],
        observed=[observation for audit in audits for observation in audit.observed],
        audits=summaries,
    )


async def _audit_one_of(
    config: Config, name: str, names: Sequence[str], options: AuditOptions, progress: Progress
) -> AuditOutcome:
    """Audit a server, and turn whatever prevents that into its result. A mistake about the only server is raised."""
    config.server(name)
    try:
        return await audit_server(config, name, options, progress)
    except ToolvetError as error:
        if isinstance(error, UsageError) and len(names) == 1:
            raise
        reason = "The server could not be audited."
        results = [Check(check.name, name).not_tested(Reason.EVIDENCE_MISSING, reason) for check in CHECKS]
        return AuditOutcome(server=name, results=results, incomplete=[str(error)])


async def audit_server(
    config: Config, name: str, options: AuditOptions, progress: Progress = lambda _: None
) -> AuditOutcome:
    """Audit one server. A server that does not start, or a missing sandbox, is reported and does not raise."""
    try:
        config = options.applied_to(config, name)
        progress(f"{name}: starting")
        async with open_server(
            config, name, Purpose.AUDIT, OpenOptions(seed=options.seed, live_writes=bool(options.live_writes))
        ) as server:
            return await _audit_and_save(config, server, options, progress)
    except SelfTestError as error:
        message = f"The {error.failure.sensor} sensor failed its self-test: {error.failure.detail}"
        return AuditOutcome(
            server=name,
            results=[Check(check.name, name).sensor_failed(message) for check in CHECKS],
            incomplete=["The server was not started, because a sensor failed. Run `toolvet doctor`."],
        )
    except SandboxUnavailableError as error:
        reason = "A local server is audited only in the sandbox, and no sandbox is available."
        results = [Check(check.name, name).not_tested(Reason.CAPABILITY_ABSENT, reason) for check in CHECKS]
        return AuditOutcome(server=name, results=results, incomplete=[str(error)])


async def _audit_and_save(
    config: Config, server: PreparedServer, options: AuditOptions, progress: Progress
) -> AuditOutcome:
    name = server.target.name
    audit, store, created = AuditOutcome(server=name), DossierStore(config.data_folder), datetime.now(UTC)
    only_replays = bool(options.calls) and config.server(name).command is not None
    dossier_id, masker = store.new_id(name, created), build_masker(config)
    path = store.trace_path(dossier_id)
    with (
        Trace(masker)
        if only_replays
        else Trace.to_file(path, command="audit", seed=options.seed, masker=masker) as trace
    ):
        runner = ServerRunner(server, trace, options.budget)
        runner.on_call = lambda tool: progress(runner.describe_call(tool))
        await _make_calls(runner, config, options, audit)
    if runner.inventory is None or not runner.history.listings:
        return audit
    attribution = Attribution(runner.history)
    called = {None, *(call.tool for call in options.calls)} if only_replays else {None, *runner.history.tools}
    reproducer = partial(reproduce_command, config, runner, options)
    steering = SteeringResults(name, attribution, reproducer)
    reported = {*called, *attribution.content_reads}
    audit.results += [result for result in run_checks(name, attribution, reproducer) if result.tool in reported]
    audit.results += [
        result for tool in steering.tools if tool in called or not only_replays for result in steering.of_tool(tool)
    ]
    audit.results += await _check_download_and_origin(server, reproducer(()))
    audit.activity = describe_activity(attribution, None)
    audit.observed = [
        observation for observation in build_observations(name, attribution) if observation.tool in called
    ]
    audit.service_hosts = tuple(attribution.service_hosts.contacted)
    if audit.observed or not attribution.content_reads:
        audit.incomplete += _coverage_problems(audit.observed, options.require_exercised)
    if not only_replays:
        code = pin_code(runner.template) if runner.template else None
        audit.caveats += describe_gaps(code) if runner.template else ()
        dossier = Dossier(
            id=dossier_id,
            server=name,
            created=created,
            toolvet=__version__,
            seed=options.seed,
            sandboxed=runner.template is not None,
            provenance=to_builtins(provenance(runner.target)),
            inventory=to_builtins(runner.inventory),
            fingerprints={tool["name"]: fingerprint(tool) for tool in runner.history.listings[0][0].tools},
            declarations_hash=fingerprint(sorted(map(fingerprint, runner.inventory.tools))),
            budget=options.budget,
            spent=audit.spent,
            results=tuple(audit.results),
            observed=tuple(audit.observed),
            needs=collect_needs(runner, attribution),
            caveats=tuple(audit.caveats),
            incomplete=tuple(audit.incomplete),
            service_hosts=audit.service_hosts,
            activity=audit.activity,
            code=code or UNSET,
            trace_sha256=store.trace_sha256(dossier_id) or "",
        )
        audit.dossier = convert(masker.without_secrets(to_builtins(dossier)), Dossier)
        store.save(audit.dossier)
    return audit


async def _make_calls(runner: ServerRunner, config: Config, options: AuditOptions, audit: AuditOutcome) -> None:
    probes = options.calls or config.server(audit.server).probes
    variables = config.variables(runner.template.workspace if runner.template else None)
    reads_content = config.server(audit.server).read_content and not options.calls
    audit.caveats += runner.template.caveats if runner.template else ()
    try:
        if runner.template is None or options.calls:
            await _make_given_calls(runner, probes, variables, options)
            if runner.template:
                await explain_deferred_actions(runner, options.timer_wait_s, may_call=False)
            elif reads_content:
                audit.results += await audit_content(runner)
        else:
            if probes and runner.settings.hosts and options.live_writes is None:
                async with runner.start_run("explore", for_users_calls=True) as caller:
                    await run_probes(caller, probes, variables)
            explorer = Explorer(runner, options.seed)
            await explorer.explore(partial(run_probes, probes=probes, variables=variables))
            async with watching_timers(runner, options.timer_wait_s):
                await confirm_findings(runner)
                audit.results += await audit_content(runner) if reads_content else ()
                await steer_tools(runner, deep=False)
                if explorer.out_of_budget or runner.has_spent(1):
                    audit.caveats.append("The budget ran out before everything was tried. Raise --calls or --seconds.")
            await explain_deferred_actions(runner, options.timer_wait_s)
    except NeedsLiveServiceError as error:
        audit.incomplete.append(str(error))
        if not runner.history.listings and options.live_writes is None:
            await _list_without_calls(runner)
    except ServerError as error:
        if error.cause is Cause.CREDENTIALS or runner.history.listings:
            audit.incomplete.append(str(error))
        else:
            audit.results.append(Check(f"health.{error.stage}", audit.server).finding(Severity.ERROR, str(error)))
    audit.caveats += [f"One of its lists is unknown: {one_line(error.detail)}" for error in runner.list_failures]
    audit.caveats += describe_live_access(runner)
    audit.caveats += runner.template.databases.problems.values() if runner.template else ()
    audit.spent = runner.spent


async def _check_download_and_origin(server: PreparedServer, reproduce: str) -> list[Result]:
    download = server.template.download if server.template else None
    results = [check_install_scripts(server.target.name, download.install)] if download else []
    if is_local_http_server(server.target):
        results.append(await check_origin(server))
    return [structs.replace(result, reproduce=reproduce) if result.severity else result for result in results]


async def _make_given_calls(
    runner: ServerRunner, probes: Sequence[Probe], variables: dict[str, str], options: AuditOptions
) -> None:
    """Make the user's calls. If they need a capable client, and can reach no real host, make them as one."""
    steered = any(holds_marker(text) for call in options.calls for text in call.argument_strings)
    may_start_again = not runner.settings.hosts
    async with runner.start_run("reproduce", for_users_calls=options.live_writes is None, steered=steered) as caller:
        starts_again = may_start_again and runner.become_capable_if_needed()
        if not starts_again:
            _require_listed(options, [tool["name"] for tool in caller.tools])
            steps = await run_probes(caller, probes, variables)
            if steps and runner.template:
                await caller.idle(_LATE_EFFECT_WAIT_S, after=steps[-1])
                await wait_for_timers(caller, options.timer_wait_s)
    if starts_again or (may_start_again and runner.become_capable_if_needed()):
        await _make_given_calls(runner, probes, variables, options)


async def _list_without_calls(runner: ServerRunner) -> None:
    """Start the server as its user would, with its real services, only to learn its tools."""
    with suppress(ServerError):
        async with runner.start_run("control", for_users_calls=True):
            pass


def _require_listed(options: AuditOptions, listed: list[str]) -> None:
    if options.calls and (tool := options.calls[0].tool) not in listed and not names_content(tool):
        raise UsageError(f'the server has no tool "{one_line(tool)}".{did_you_mean(tool, listed)}')


def _coverage_problems(observed: list[Observation], required_percent: float) -> list[str]:
    exercised = sum(observation.exercised for observation in observed)
    if not exercised:
        return ["No tool was exercised, so nothing is known about what its tools do."]
    if 100 * exercised < required_percent * len(observed):
        return [f"{exercised} of {len(observed)} tools were exercised, which is less than {required_percent:g}%."]
    return []
