"""The commands of `toolvet dossier` that make, change, share and show a decision about a server."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolvet.audit.dossier import DossierStore
from toolvet.cli.common import require_terminal, with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config, load
from toolvet.config.editing import require_config_path
from toolvet.config.source import display_path
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.text import one_line, visible

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState

_KEY_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_sign_option = click.option(
    "--sign",
    "key_file",
    type=_KEY_FILE,
    metavar="KEYFILE",
    help="Also write a file for your team, signed with this OpenSSH key, or with the agent's key of this .pub file.",
)


@click.command()
@click.argument("name", required=False, metavar="[ID|SERVER]")
@click.option("-y", "--yes", is_flag=True, help="Approve without asking for confirmation.")
@_sign_option
@json_option
@with_state
def approve(
    config: Config, state: "PolicyState", name: str | None, yes: bool, key_file: Path | None, as_json: bool
) -> None:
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
    signed = key_file and _sign_approval(load(require_config_path(config)), state, server, key_file)
    if key_file is None and config.signed_approval_path(server).exists():
        warnings.append("This holds for you alone. Pass --sign to replace the signed approval that your team has.")
    if as_json:
        rulings = [ruling._asdict() for ruling in proposal.effects]
        print_json(
            {"format": 1, "dossier": proposal.dossier.id, "rulings": rulings, "notes": proposal.notes + warnings}
            | ({"signed": str(signed)} if signed else {})
        )
    else:
        click.echo(f'Approved "{one_line(server)}". `toolvet connector` prints the entry for your host.')
        if signed:
            click.echo(f"Signed {visible(display_path(signed))}. Commit it with the configuration.")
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
    if config.signed_approval_path(server).exists():
        notes.append("This holds for you alone until you run `toolvet dossier sign`.")
    for note in notes:
        click.secho(visible(note), fg="yellow")


@click.command()
@click.argument("name", metavar="ID|SERVER")
@_sign_option
@with_state
def revoke(config: Config, state: "PolicyState", name: str, key_file: Path | None) -> None:
    """Revoke the approval of a dossier. Running proxies refuse the server from their next call on.

    If you signed the approval, its file is replaced by a revocation that is signed with the same key.
    """
    from toolvet.proxy import policy
    from toolvet.proxy.sharing.signing import sign_revocation

    server = next((each.server for each in state.dossier_approvals.all() if each.dossier == name), name)
    is_shared, approval = os.path.lexists(config.signed_approval_path(server)), None
    # A signed approval that does not hold for this user may still hold for others.
    if not (key_file and is_shared) or state.dossier_approvals.get(server):
        approval = policy.revoke(state, server, by=login_name())
        click.echo(f'Revoked the approval of "{one_line(server)}".')
    if key_file is None and is_shared and approval and approval.signed_with:
        key_file = Path(os.fsdecode(approval.signed_with))
    if key_file:
        try:
            signed = sign_revocation(config, state, server, key_file)
        except UsageError as error:
            raise UsageError(f"the revocation is not signed, so it does not reach your team: {error}") from None
        click.echo(f"Signed the revocation in {visible(display_path(signed))}. It holds for whoever pulls that file.")
    elif is_shared:
        click.secho("This holds for you alone. Pass --sign KEYFILE to revoke it for your team.", fg="yellow")


@click.command()
@click.argument("server")
@click.argument("key_file", type=_KEY_FILE, metavar="KEYFILE")
@click.option("-y", "--yes", is_flag=True, help="Sign without asking for confirmation.")
@with_state
def sign(config: Config, state: "PolicyState", server: str, key_file: Path, yes: bool) -> None:
    """Sign your approval of a server as it stands, for the entry and the policy that the project has now.

    \b
    Example:
      toolvet dossier sign tracker ~/.ssh/id_ed25519
    """
    from toolvet.proxy.sharing.status import describe_stale_signature

    if stale := describe_stale_signature(config, server):
        click.echo(f"The earlier signature does not hold, because {visible(stale)}.")
        if not yes:
            require_terminal("Read the change, and pass --yes to sign it.")
            click.confirm("Sign that change?", abort=True, err=True)
    signed = _sign_approval(config, state, server, key_file)
    click.echo(f"Signed {visible(display_path(signed))}. Commit it with the configuration.")


@click.command()
@json_option
@with_state
def status(config: Config, state: "PolicyState", as_json: bool) -> None:
    """Say who approved or revoked each server, and when. Exit with 1 if one is refused or needs a new signature."""
    from toolvet.proxy.sharing.status import checkout_status

    statuses = [checkout_status(config, state, server) for server in config.servers]
    if as_json:
        print_json({"format": 1, "servers": statuses})
    else:
        for each in statuses:
            click.echo(visible(f"{each.server}: {each}"))
    sys.exit(int(any(each.needs_attention for each in statuses)))


def _sign_approval(config: Config, state: "PolicyState", server: str, key_file: Path) -> Path:
    from toolvet.proxy.sharing.checkout_checks import describe_changed_code
    from toolvet.proxy.sharing.signing import sign_approval

    config.server(server)
    approval = state.dossier_approvals.get(server)
    if approval is None or approval.revoked or approval.is_signed:
        raise UsageError(f'you have no approval of your own for "{one_line(server)}". Audit and approve it first.')
    if changes := describe_changed_code(config, approval):
        note = f"the signature covers only the code that was audited, and since then {changes}. Audit it again."
        click.echo(f"note: {visible(note)}", err=True)
    try:
        return sign_approval(config, state, approval, key_file)
    except UsageError as error:
        raise UsageError(f'"{one_line(server)}" is approved for you, but not signed: {error}') from None
