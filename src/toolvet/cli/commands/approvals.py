import time
from typing import TYPE_CHECKING

import click

from toolvet.cli.common import print_table, require_terminal, with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.text import one_line
from toolvet.report import policy_text
from toolvet.report.screen import Screen

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState

_POLL_S = 0.25


@click.group()
def command() -> None:
    """Grant or refuse the calls that wait for approval. A grant allows exactly that call, once.

    \b
    Examples:
      toolvet approvals list
      toolvet approvals grant 3f9a1c07be
      toolvet approvals watch
    """


@command.command("list")
@json_option
@with_state
def list_approvals(config: Config, state: "PolicyState", as_json: bool) -> None:
    """List this configuration's approval requests, oldest first."""
    approvals = state.approvals.all()
    if as_json:
        print_json({"approvals": approvals})
        return
    rows = [
        (
            each.id,
            each.state,
            each.identity,
            f"{each.server}/{each.tool}",
            one_line(policy_text.compact_json(each.arguments), 80),
        )
        for each in approvals
    ]
    print_table(["id", "state", "who", "tool", "arguments"], rows, "No call has asked for approval.")


@command.command()
@click.argument("approval_id", metavar="ID")
@json_option
@with_state
def show(config: Config, state: "PolicyState", approval_id: str, as_json: bool) -> None:
    """Show one approval request in full."""
    approval = state.approvals.get(approval_id)
    print_json(approval) if as_json else policy_text.print_approval(Screen(), approval)


@command.command()
@click.argument("approval_id", metavar="ID")
@json_option
@with_state
def grant(config: Config, state: "PolicyState", approval_id: str, as_json: bool) -> None:
    """Grant a request, which lets its call run once."""
    approval = state.approvals.grant(approval_id, login_name())
    print_json(approval) if as_json else policy_text.print_approval(Screen(), approval)


@command.command()
@click.argument("approval_id", metavar="ID")
@json_option
@with_state
def refuse(config: Config, state: "PolicyState", approval_id: str, as_json: bool) -> None:
    """Refuse a request, or take back a grant that has not been used."""
    approval = state.approvals.refuse(approval_id, login_name())
    print_json(approval) if as_json else click.echo(f"Refused {approval.id}.")


@command.command()
@with_state
def watch(config: Config, state: "PolicyState") -> None:
    """Keep running, and ask about each request as it arrives."""
    require_terminal("Use `toolvet approvals list`, and then `grant` or `refuse`.")
    click.echo("Waiting for requests. Ctrl-C ends this.")
    shown: set[str] = set()
    while True:
        for approval in [each for each in state.approvals.all() if each.state == "pending" and each.id not in shown]:
            shown.add(approval.id)
            policy_text.print_approval(Screen(), approval)
            answer = click.prompt("Answer", type=click.Choice(["grant", "refuse", "skip"]))
            try:
                if answer != "skip":
                    (state.approvals.grant if answer == "grant" else state.approvals.refuse)(approval.id, login_name())
            except UsageError as error:
                click.echo(str(error))
        time.sleep(_POLL_S)
