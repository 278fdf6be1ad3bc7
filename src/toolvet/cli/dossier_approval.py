"""The commands `toolvet dossier approve`, `toolvet dossier allow` and `toolvet dossier revoke`."""

from typing import TYPE_CHECKING

import click

from toolvet.audit.dossier import DossierStore
from toolvet.cli.common import require_terminal, with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.text import one_line, visible

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState


@click.command()
@click.argument("name", required=False, metavar="[ID|SERVER]")
@click.option("-y", "--yes", is_flag=True, help="Approve without asking for confirmation.")
@json_option
@with_state
def approve(config: Config, state: "PolicyState", name: str | None, yes: bool, as_json: bool) -> None:
    """Propose rules from an audit's evidence. Once you confirm, add them and pin the server."""
    from toolvet.proxy import policy
    from toolvet.proxy.policy.stale_lock import stale_lock_warning
    from toolvet.report import policy_text
    from toolvet.report.screen import Screen

    proposal = policy.propose(config, DossierStore(config.data_folder).find(name))
    server = proposal.dossier.server
    if not as_json:
        unconfined = config.policy.unconfined if config.policy else ()
        policy_text.print_proposal(Screen(), proposal, proposal.dossier.sandboxed and server not in unconfined)
    if not yes:
        require_terminal("Read the proposal, and pass --yes to approve it.")
        click.confirm("Approve?", abort=True, err=True)
    approval = policy.approve(config, state, proposal, by=login_name())
    warnings = [warning] if (warning := stale_lock_warning(config, approval)) else []
    if as_json:
        rulings = [ruling._asdict() for ruling in proposal.effects]
        print_json(
            {"format": 1, "dossier": proposal.dossier.id, "rulings": rulings, "notes": proposal.notes + warnings}
        )
    else:
        click.echo(f'Approved "{one_line(server)}". `toolvet connector` prints the entry for your host.')
        for warning in warnings:
            click.secho(visible(warning), fg="yellow")


@click.command()
@click.argument("server")
@click.argument("operation")
@click.option("--tool", metavar="NAME", help="The tool during whose calls the operation may be sent.")
@click.option("--background", is_flag=True, help="Allow it at any time, also between calls.")
@click.option("--host", metavar="HOST", help="The host that gets it. Needed if the server has several.")
@with_state
def allow(
    config: Config,
    state: "PolicyState",
    server: str,
    operation: str,
    tool: str | None,
    background: bool,
    host: str | None,
) -> None:
    """Add an operation to a server's approval. Running proxies allow it from their next call on.

    \b
    Example:
      toolvet dossier allow tracker "DELETE /issues/{id}" --tool remove_issue
    """
    from toolvet.proxy.policy.added_operations import add_operation

    if background == (tool is not None):
        raise UsageError("say when the operation may be sent: pass either --tool NAME or --background.")
    grant, notes = add_operation(config, state, server, operation, host, tool)
    when = f'during calls of "{tool}", which count as writes' if tool else "at any time"
    allowed = f'"{server}" may send {grant.operation} to {grant.host} {when}.'
    click.echo(visible(f"{allowed} Approving a dossier again undoes this."))
    for note in notes:
        click.secho(visible(note), fg="yellow")


@click.command()
@click.argument("name", metavar="ID|SERVER")
@with_state
def revoke(config: Config, state: "PolicyState", name: str) -> None:
    """Revoke the approval of a dossier. Running proxies refuse the server from their next call on."""
    from toolvet.proxy import policy

    server = next((each.server for each in state.dossier_approvals.all() if each.dossier == name), name)
    click.echo(f'Revoked the approval of "{one_line(policy.revoke(state, server).server)}".')
