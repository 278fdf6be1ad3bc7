"""Run an audit from start to end: test the sensors, explore, confirm, judge, and save the dossier."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec import Struct, convert, field, to_builtins

from toolvet import __version__
from toolvet.audit.checks import CHECKS, judge, observe
from toolvet.audit.evidence.conduct import Conduct
from toolvet.audit.explore import Explorer, confirm
from toolvet.audit.lab import Lab, open_lab
from toolvet.audit.needs import needs_of
from toolvet.audit.options import Options
from toolvet.audit.script import Call, portable
from toolvet.audit.seeds import follow
from toolvet.client import ServerError
from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.config.tracing import masker_for
from toolvet.contract import fingerprint, provenance
from toolvet.dossier import Dossier, Dossiers, Observation, Spent
from toolvet.errors import UsageError
from toolvet.results import Check, Reason, Report, Result, Severity
from toolvet.sandbox import SandboxUnavailableError, self_test
from toolvet.text import did_you_mean, one_line
from toolvet.trace import Trace
from toolvet.wire import Cause

Progress = Callable[[str], None]

_LINGER_S = 1.0


class Audit(Struct, kw_only=True):
    """The outcome of auditing one server."""

    server: str
    results: list[Result] = field(default_factory=list)
    observed: list[Observation] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    spent: Spent = Spent(0, 0, 0)
    dossier: Dossier | None = None
    """None if the server never listed its tools, or if only the calls of `--call` were made in the sandbox."""


async def audit_servers(
    config: Config, names: Sequence[str], options: Options | None = None, progress: Progress = lambda _: None
) -> Report:
    """Audit the servers one at a time, because sandboxes that compete for the processor make calls time out."""
    options = options or Options()
    audits = [await audit_server(config, name, options, progress) for name in names]
    summaries = [
        {"server": audit.server, "dossier": audit.dossier and audit.dossier.id, "seed": options.seed}
        | {"sandboxed": config.server(audit.server).command is not None, "budget": options.budget}
        | {"spent": audit.spent, "caveats": audit.caveats}
        for audit in audits
    ]
    return Report(
        command="audit",
        results=[result for audit in audits for result in audit.results],
        incomplete=[f"{audit.server}: {gap}" for audit in audits for gap in audit.incomplete],
        sections=to_builtins({"observed": [seen for audit in audits for seen in audit.observed], "audits": summaries}),
    )


async def audit_server(config: Config, name: str, options: Options, progress: Progress = lambda _: None) -> Audit:
    """Audit one server. A server that does not start, or a missing sandbox, is reported and does not raise."""
    try:
        if config.server(name).command is not None:
            progress(f"{name}: testing the sensors")
            if failures := await self_test():
                message = f"The {failures[0].sensor} sensor failed its self-test: {failures[0].detail}"
                results = [Check(check.name, name).sensor_failed(message) for check in CHECKS]
                return Audit(
                    server=name,
                    results=results,
                    incomplete=["The server was not started, because a sensor failed. Run `toolvet doctor`."],
                )
        return await _audit(options.applied_to(config, name), name, options, progress)
    except SandboxUnavailableError as error:
        lack = "A local server is audited only in the sandbox, and no sandbox is available."
        results = [Check(check.name, name).not_tested(Reason.CAPABILITY_ABSENT, lack) for check in CHECKS]
        return Audit(server=name, results=results, incomplete=[str(error)])


async def _audit(config: Config, name: str, options: Options, progress: Progress) -> Audit:
    audit, dossiers, created = Audit(server=name), Dossiers(config.data_folder), datetime.now(UTC)
    only_replays = bool(options.calls) and config.server(name).command is not None
    dossier_id, masker = dossiers.new_id(name, created), masker_for(config)
    path = dossiers.trace_path(dossier_id)
    with (
        Trace(masker)
        if only_replays
        else Trace.to_file(path, command="audit", seed=options.seed, masker=masker) as trace
    ):
        async with open_lab(config, name, trace, options.budget, options.seed) as lab:
            lab.say = lambda tool: progress(f"{name}: call {lab.spent.calls + 1}, {tool}")
            await _run(lab, config, options, audit)
    if lab.inventory is None or not lab.history.listings:
        return audit
    conduct = Conduct(lab.history)
    called = {None, *(call.tool for call in options.calls)} if only_replays else {None, *lab.history.tools}
    results = judge(name, conduct, partial(_reproduction, config, lab, options))
    audit.results += [result for result in results if result.tool in called]
    audit.observed = [seen for seen in observe(name, conduct) if seen.tool in called]
    audit.incomplete += _shortfall(audit.observed, options.require_exercised)
    if not only_replays:
        dossier = Dossier(
            id=dossier_id,
            server=name,
            created=created,
            toolvet=__version__,
            seed=options.seed,
            sandboxed=lab.blueprint is not None,
            provenance=to_builtins(provenance(lab.target)),
            inventory=to_builtins(lab.inventory),
            fingerprints={tool["name"]: fingerprint(tool) for tool in lab.history.listings[0][0].tools},
            declarations_hash=fingerprint(sorted(map(fingerprint, lab.inventory.tools))),
            budget=options.budget,
            spent=audit.spent,
            results=tuple(audit.results),
            observed=tuple(audit.observed),
            needs=needs_of(lab, conduct),
            caveats=tuple(audit.caveats),
            incomplete=tuple(audit.incomplete),
            trace_sha256=dossiers.trace_sha256(dossier_id) or "",
        )
        audit.dossier = convert(masker.without_secrets(to_builtins(dossier)), Dossier)
        dossiers.save(audit.dossier)
    return audit


async def _run(lab: Lab, config: Config, options: Options, audit: Audit) -> None:
    probes = options.calls or config.server(audit.server).probes
    variables = config.variables(lab.blueprint.workspace if lab.blueprint else None)
    audit.caveats += lab.blueprint.caveats if lab.blueprint else ()
    try:
        if lab.blueprint is None or options.calls:
            async with lab.fresh("reproduce") as bench:
                _require_listed(options, [tool["name"] for tool in bench.tools])
                steps = await follow(bench, probes, variables)
                if steps and lab.blueprint:
                    await bench.idle(_LINGER_S, after=steps[-1])
        else:
            explorer = Explorer(lab, options.seed)
            await explorer.explore(partial(follow, probes=probes, variables=variables))
            await confirm(lab)
            if explorer.cut_short or lab.has_spent(1):
                audit.caveats.append("The budget ran out before everything was tried. Raise --calls or --seconds.")
    except ServerError as error:
        if error.cause is Cause.CREDENTIALS or lab.history.listings:
            audit.incomplete.append(str(error))
        else:
            audit.results.append(Check(f"health.{error.stage}", audit.server).finding(Severity.ERROR, str(error)))
    audit.spent = lab.spent


def _require_listed(options: Options, listed: list[str]) -> None:
    if options.calls and (tool := options.calls[0].tool) not in listed:
        raise UsageError(f'the server has no tool "{one_line(tool)}".{did_you_mean(tool, listed)}')


def _shortfall(observed: list[Observation], required_percent: float) -> list[str]:
    exercised = sum(seen.exercised for seen in observed)
    if not exercised:
        return ["No tool was exercised, so nothing is known about what its tools do."]
    if 100 * exercised < required_percent * len(observed):
        return [f"{exercised} of {len(observed)} tools were exercised, which is less than {required_percent:g}%."]
    return []


def _reproduction(config: Config, lab: Lab, options: Options, script: Sequence[Call]) -> str:
    """Return the `toolvet audit` command line that makes these calls again."""
    variables = config.variables(lab.blueprint.workspace if lab.blueprint else None)
    words = ["audit", *([lab.target.name] if config.path else []), *options.flags()]
    for tool, arguments in script:
        words += ["--call", tool, json.dumps(portable(arguments, variables), ensure_ascii=False)]
    return command_line(config, *words)
