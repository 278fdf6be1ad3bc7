"""The audit's section of a terminal report: the tools not exercised, and each tool's declared and observed effects."""

from collections.abc import Sequence

from toolvet.audit.dossier import AuditReport, AuditSummary, Dossier, Observation
from toolvet.core.results import Result, Severity
from toolvet.core.text import count, format_utc, one_line
from toolvet.report import sections
from toolvet.report.screen import Screen, StyledText

_HOW_TO_HELP = (
    "To help: give it files that it can work on with --workspace, or a call that works under `probes:`. "
    "A tool that needs a real service needs `sandbox.hosts` and `sandbox.secrets`."
)


def print_audit_section(screen: Screen, report: AuditReport) -> None:
    for audit in report.audits:
        if server_observations := [each for each in report.observed if each.server == audit.server]:
            _print_not_exercised(screen, server_observations, audit.sandboxed)
            _print_effects_table(screen, server_observations, report.results)
            _print_summary(screen, server_observations, audit)


def print_dossier_heading(screen: Screen, dossier: Dossier, intact: bool) -> None:
    """Print a dossier's origin and what its server needs. `intact` says whether its trace is unaltered."""
    needs = dossier.needs
    package = " ".join(str(dossier.provenance[key]) for key in ("package", "version") if dossier.provenance.get(key))
    rows: list[tuple[StyledText, StyledText]] = [
        ("audited", f"{format_utc(dossier.created)} by toolvet {dossier.toolvet}"),
        ("package", package),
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
        screen.line(one_line(", ".join(unexercised), 1000), indent=2)
        advice = _HOW_TO_HELP if sandboxed else "A remote tool is called only if `probes:` or --call names it."
        screen.line((advice, "dim"), indent=2)


def _print_effects_table(screen: Screen, observed: list[Observation], results: Sequence[Result]) -> None:
    server = observed[0].server
    failing_tools = {result.tool for result in results if result.server == server and result.severity is Severity.ERROR}
    rows: list[Sequence[StyledText]] = [
        [
            (observation.tool, "bold red" * (observation.tool in failing_tools)),
            sections.describe_hints(observation.declared),
            sections.describe_effects(observation),
            str(observation.calls),
        ]
        for observation in observed
        if observation.exercised or observation.effects
    ]
    screen.heading(f"{server}: declared and observed")
    if rows:
        screen.table(["tool", "declared", "observed", "calls"], rows)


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
