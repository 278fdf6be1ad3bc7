"""The audit's parts of a terminal report: what tools can change, which were not exercised, and their effects."""

from collections.abc import Sequence

from toolvet.audit.dossier import AuditReport, AuditSummary, Dossier, Observation
from toolvet.core.results import Result, Severity
from toolvet.core.text import count, format_utc
from toolvet.report import sections
from toolvet.report.outline import join_names
from toolvet.report.screen import Screen, StyledText
from toolvet.report.service_text import describe_operations, summarize_changes

_HOW_TO_HELP = (
    "To help: give it files that it can work on with --workspace, or a call that works under `probes:`. "
    "A stand-in for its service answers better from an `openapi` file, `replies` or a `seed` under `services:`."
)
_MAX_TABLE_ROWS = 25
_MAX_NAMES = 12
_MAX_ACTIVITY = 3


def print_audit_lead(screen: Screen, report: AuditReport) -> None:
    """Print, for each server that wraps a service, which of its tools can change something."""
    for audit in report.audits:
        if lines := list(summarize_changes(audit, report.observed)):
            screen.heading(f"{audit.server}: what its tools can change")
            for label, text in lines:
                screen.line((f"{label}: ", "bold"), text, indent=2)


def print_audit_section(screen: Screen, report: AuditReport, every_tool: bool = False) -> None:
    """Print each server's coverage and effects. The table of a large wrapper is left out unless `every_tool` is set."""
    for audit in report.audits:
        if server_observations := [each for each in report.observed if each.server == audit.server]:
            _print_not_exercised(screen, server_observations, audit.sandboxed)
            if (
                every_tool
                or not audit.dossier
                or sum(bool(each.service) for each in server_observations) <= _MAX_TABLE_ROWS
            ):
                _print_effects_table(screen, server_observations, report.results)
            else:
                screen.blank_line()
                screen.line(f"`toolvet dossier show {audit.dossier}` lists each tool's operations.", indent=2)
            _print_activity(screen, server_observations, audit, every_tool)
            _print_summary(screen, server_observations, audit)


def print_dossier_heading(screen: Screen, dossier: Dossier, intact: bool) -> None:
    """Print a dossier's origin and what its server needs. `intact` says whether its trace is unaltered."""
    needs = dossier.needs
    package = " ".join(str(dossier.provenance[key]) for key in ("package", "version") if dossier.provenance.get(key))
    rows: list[tuple[StyledText, StyledText]] = [
        ("audited", f"{format_utc(dossier.created)} by toolvet {dossier.toolvet}"),
        ("package", package),
        ("code", dossier.code.summary if dossier.code else ""),
        ("declarations", f"{count(len(dossier.fingerprints), 'tool')}, hash {dossier.declarations_hash[:16]}"),
        ("trace", "intact" if intact else ("missing, or altered since the audit", "bold red")),
        ("reads", ", ".join(needs.read)),
        ("writes", ", ".join(needs.write)),
        ("starts", ", ".join(needs.programs)),
        ("contacts", ", ".join([*needs.hosts, *["the hosts that calls name"] * needs.hosts_from_arguments])),
        ("secrets", ", ".join(needs.secrets)),
    ]
    screen.heading(f"Dossier {dossier.id}")
    screen.table(["", ""], [row for row in rows if row[1]])
    screen.blank_line()


def _print_not_exercised(screen: Screen, observed: list[Observation], sandboxed: bool) -> None:
    if unexercised := [observation.tool for observation in observed if not observation.exercised]:
        screen.heading(f"{observed[0].server}: {count(len(unexercised), 'tool')} not exercised")
        screen.line(join_names(unexercised, _MAX_NAMES), indent=2)
        advice = _HOW_TO_HELP if sandboxed else "A remote tool is called only if `probes:` or --call names it."
        screen.line((advice, "dim"), indent=2)


def _print_effects_table(screen: Screen, observed: list[Observation], results: Sequence[Result]) -> None:
    server = observed[0].server
    failing_tools = {result.tool for result in results if result.server == server and result.severity is Severity.ERROR}
    has_operations = any(observation.operations for observation in observed)
    rows: list[Sequence[StyledText]] = [
        [
            (observation.tool, "bold red" * (observation.tool in failing_tools)),
            sections.describe_hints(observation.declared),
            sections.describe_effects(observation),
            str(observation.calls),
            *[describe_operations(observation)] * has_operations,
        ]
        for observation in observed
        if observation.exercised or observation.effects
    ]
    screen.heading(f"{server}: declared and observed")
    if rows:
        screen.table(["tool", "declared", "observed", "calls", *["operations"] * has_operations], rows)


def _print_activity(screen: Screen, observed: list[Observation], audit: AuditSummary, in_full: bool) -> None:
    """Print what the server and its tools changed and contacted. A wrapper's own service is left to its operations."""
    usual = {f"contacted {host}" for host in audit.service_hosts}
    rows = {each.tool: [*dict.fromkeys((*each.doubts, *each.activity))] for each in observed}
    rows = {name: [line for line in lines if line not in usual] for name, lines in rows.items()}
    rows = {name: lines for name, lines in {"outside any call": [*audit.activity], **rows}.items() if lines}
    if rows:
        screen.heading(f"{audit.server}: changes and contacts")
    for name, lines in list(rows.items())[: None if in_full else _MAX_TABLE_ROWS]:
        shown = lines if in_full else lines[:_MAX_ACTIVITY]
        more = f"; and {len(lines) - len(shown)} more" * (len(lines) > len(shown))
        screen.line((f"{name}: ", "bold"), "; ".join(shown), (more, "dim"), indent=2)
    if len(rows) > _MAX_TABLE_ROWS and not in_full:
        screen.line(("`toolvet dossier show` lists the other tools.", "dim"), indent=2)


def _print_summary(screen: Screen, observed: list[Observation], audit: AuditSummary) -> None:
    spent, budget = audit.spent, audit.budget
    screen.blank_line()
    screen.line(
        f"{sum(observation.exercised for observation in observed)} of {count(len(observed), 'tool')} exercised in "
        f"{count(spent.calls, 'call')}, {count(spent.starts, 'start')} and {spent.seconds:.1f} s ",
        (f"(budget {budget.calls:,} calls and {budget.seconds:g} s, seed {audit.seed})", "dim"),
        indent=2,
    )
    for caveat in audit.caveats:
        screen.line((caveat, "yellow"), indent=2)
    if audit.dossier:
        screen.line(("dossier: ", "dim"), audit.dossier, indent=2)
