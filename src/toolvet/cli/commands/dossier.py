from functools import partial
from pathlib import Path

import click

from toolvet import config as configuration
from toolvet.audit.dossier import Dossier, DossierStore
from toolvet.cli import dossier_approval, dossier_development
from toolvet.cli.options import config_option
from toolvet.cli.output import json_option, print_json
from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.results import Severity
from toolvet.core.text import visible
from toolvet.core.wire import Json


@click.group("dossier")
def command() -> None:
    """Read the dossiers that audits saved, and approve or revoke them.

    \b
    Examples:
      toolvet dossier list
      toolvet dossier show cases
      toolvet dossier approve cases
    """


@command.command("list")
@config_option
@json_option
def list_dossiers(path: Path | None, as_json: bool) -> None:
    """List the audits of this project, oldest first."""
    from toolvet.report.screen import Screen

    store = _open_store(path)
    dossiers, problems = store.scan()
    for problem in problems:
        click.echo(f"warning: {visible(problem)}", err=True)
    rows = [_summary_row(dossier) for dossier in dossiers]
    if as_json:
        print_json({"format": 1, "dossiers": rows})
    elif rows:
        Screen().table(list(rows[0]), [[str(cell) for cell in row.values()] for row in rows], indent=0)
    else:
        click.echo(f"There is no dossier in {visible(str(store.folder))}. `toolvet audit` makes one.")


@command.command()
@click.argument("name", required=False, metavar="[ID|SERVER]")
@config_option
@json_option
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write one HTML page.")
def show(name: str | None, path: Path | None, as_json: bool, html: Path | None) -> None:
    """Show one dossier: by its id, a server's latest, or the latest of all."""
    from toolvet.report import render, terminal
    from toolvet.report.audit_text import print_audit_lead, print_audit_section, print_dossier_heading
    from toolvet.report.publish import finalize_report
    from toolvet.report.screen import Screen

    store = _open_store(path)
    dossier = store.find(name)
    report = finalize_report(dossier.as_report(store.trace_path(dossier.id)), configuration.load_if_present(path))
    if as_json:
        print_json(dossier)
    else:
        print_dossier_heading(Screen(), dossier, store.trace_is_intact(dossier))
        terminal.print_report(report, partial(print_audit_section, every_tool=True), lead=print_audit_lead)
    if html:
        write_atomically(html, render("html", report, Severity.ERROR).encode(errors="replace"))


def _open_store(path: Path | None) -> DossierStore:
    """Return the project's dossiers. An audit of `-- COMMAND` saves them in a folder with no configuration."""
    local_store = DossierStore(Path.cwd() / ".toolvet")
    if path is None and local_store.folder.is_dir():
        return local_store
    try:
        return DossierStore(configuration.load_or_find(path).data_folder)
    except UsageError:
        if path:
            raise
        return local_store


def _summary_row(dossier: Dossier) -> Json:
    severities = [result.severity for result in dossier.findings]
    return {
        "id": dossier.id,
        "server": dossier.server,
        "created": f"{dossier.created:%Y-%m-%dT%H:%M:%SZ}",
        "tools": len(dossier.observed),
        "exercised": sum(observation.exercised for observation in dossier.observed),
        "errors": severities.count(Severity.ERROR),
        "warnings": severities.count(Severity.WARNING),
    }


command.add_command(dossier_approval.approve)
command.add_command(dossier_approval.allow)
command.add_command(dossier_approval.revoke)
command.add_command(dossier_development.develop)
command.add_command(dossier_approval.sign)
command.add_command(dossier_approval.status)
