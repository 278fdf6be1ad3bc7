from typing import TYPE_CHECKING

import click

from toolvet.cli import run_async
from toolvet.cli.common import with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.core.text import one_line, visible

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState


@click.command()
@click.argument("names", nargs=-1, metavar="[SERVER]...")
@json_option
@with_state
def command(config: Config, state: "PolicyState", names: tuple[str, ...], as_json: bool) -> None:
    """Fetch exactly the packages and images that the approvals pin, and check the code that is here.

    \b
    Examples:
      toolvet sync
      toolvet sync tracker
    """
    from toolvet.proxy.sync import sync_servers

    outcomes = run_async(sync_servers(config, state, names, lambda _, text: click.echo(visible(text), err=True)))
    if as_json:
        print_json({"format": 1, "servers": outcomes})
    for outcome in outcomes:
        if outcome.state == "failed":
            click.echo(f"error: {visible(outcome.message)}", err=True)
        elif not as_json:
            click.echo(f"{one_line(outcome.server)}: {visible(outcome.message)}")
    if any(outcome.state == "failed" for outcome in outcomes):
        raise SystemExit(1)
