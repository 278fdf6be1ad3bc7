from typing import TYPE_CHECKING

import click

from toolvet.cli.common import print_table, with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.core.errors import UsageError

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState


@click.group()
def command() -> None:
    """Issue bearer tokens for the HTTP proxy. Once one was issued, every caller needs one.

    \b
    Examples:
      toolvet tokens issue support-bot --days 30
      toolvet tokens issue backend --control
    """


@command.command()
@click.argument("identity")
@click.option(
    "--control", is_flag=True, help="Issue a token that opens tasks on the control route and cannot call tools."
)
@click.option(
    "--days",
    type=click.FloatRange(0, 36_500, min_open=True),
    metavar="N",
    help="Days until the token expires. Default: never.",
)
@json_option
@with_state
def issue(
    config: Config, state: "PolicyState", identity: str, control: bool, days: float | None, as_json: bool
) -> None:
    """Print a new token. Only its hash is kept."""
    if config.policy is None:
        raise UsageError("this configuration has no `policy`, so its proxy would not ask for the token.")
    token, secret = state.tokens.issue(identity, control=control, lifetime_s=days and days * 86_400)
    print_json({"id": token.id, "token": secret}) if as_json else click.echo(secret)


@command.command("list")
@json_option
@with_state
def list_tokens(config: Config, state: "PolicyState", as_json: bool) -> None:
    """List the tokens that are still valid."""
    from toolvet.report.policy_text import format_time

    tokens = list(filter(state.tokens.is_valid, state.tokens.all()))
    if as_json:
        print_json({"tokens": tokens})
    else:
        rows = [
            (
                each.id,
                each.identity,
                "control" if each.control else each.task,
                each.expires and format_time(each.expires),
            )
            for each in tokens
        ]
        print_table(["id", "identity", "for", "expires"], rows, "There is no token.")


@command.command()
@click.argument("token_id", metavar="ID")
@with_state
def revoke(config: Config, state: "PolicyState", token_id: str) -> None:
    """Refuse this token from the next request on."""
    state.tokens.revoke(token_id)
    click.echo("Revoked.")
