from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolvet.cli import run_async
from toolvet.cli.arguments import args_option, parse_json_object
from toolvet.cli.common import require_terminal
from toolvet.cli.options import config_option, select_server
from toolvet.cli.output import ReportOutput, json_option, print_json, with_report_output
from toolvet.config import Config, load_or_find
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.text import visible

if TYPE_CHECKING:
    from toolvet.proxy.policy.call import CallSubject
    from toolvet.servers.inventory import Inventory


@click.group()
def command() -> None:
    """Test a policy before it is in force, or confirm an edit of it. No tool is called.

    \b
    Examples:
      toolvet policy check
      toolvet policy explain cases/export --args '{"path": "/etc/passwd"}'
    """


@command.command()
@config_option
@with_report_output
def check(path: Path | None, output: ReportOutput) -> None:
    """Flag rules that match nothing or can never apply, and run `policy.examples`.

    A server that neither the lock nor a dossier describes is started, and asked for its lists.
    """
    from toolvet.proxy.policy.lint import check_policy, unpinned_servers

    config = load_or_find(path)
    output.write_and_exit(check_policy(config, run_async(_fetch_inventories(config, unpinned_servers(config)))), config)


async def _fetch_inventories(config: Config, names: list[str]) -> "dict[str, Inventory]":
    from toolvet.config.tracing import open_trace
    from toolvet.servers.opening import Purpose, open_server
    from toolvet.servers.opening.listing import connect_and_list

    inventories = {}
    for name in names:
        try:
            async with (
                open_server(config, name, Purpose.INSPECT) as server,
                server.start() as running,
                connect_and_list(running, open_trace(config, "policy", None)) as listed,
            ):
                inventories[name] = listed.inventory
            for failure in listed.failures.values():
                click.echo(f"warning: {visible(str(failure))}", err=True)
        except ToolvetError as error:  # The report will say that this server's tools are not known.
            click.echo(f"warning: {visible(str(error))}", err=True)
    return inventories


@command.command()
@click.argument("words", nargs=-1, required=True, metavar="SERVER/NAME")
@args_option
@click.option("--identity", default="local", metavar="NAME", help="The caller's identity. Default: local.")
@click.option("--claims", metavar="JSON", help="The claims of the caller's JWT, as a JSON object.")
@click.option("--kind", type=click.Choice(["tool", "resource", "prompt"]), default="tool", help="Default: tool.")
@config_option
@json_option
def explain(
    words: tuple[str, ...],
    args: str | None,
    identity: str,
    claims: str | None,
    kind: "CallSubject",
    path: Path | None,
    as_json: bool,
) -> None:
    """Show which rule decides a call, and why. The call is treated as the first of a new task."""
    from toolvet.proxy.policy.call import PolicyCall
    from toolvet.proxy.policy.simulation import simulate
    from toolvet.report import policy_text
    from toolvet.report.screen import Screen

    if len(words) > 2:
        raise UsageError("name one call, as SERVER/NAME. Its arguments go after --args.")
    config = load_or_find(path)
    server, slash, name = "/".join(words).partition("/")
    call = PolicyCall(
        select_server(config, server if slash else None),
        kind,
        name or server,
        parse_json_object(args, "--args"),
        identity,
        parse_json_object(claims, "--claims"),
    )
    with simulate(config) as simulation:
        explanation = simulation.explain(call)
    if as_json:
        decision, rules = explanation.decision, [rule._asdict() for rule in explanation.rules]
        decision_fields = {
            "effect": decision.effect,
            "ground": decision.ground,
            "rule": decision.rule,
            "reason": decision.reason,
        }
        print_json({"format": 1, **decision_fields, "policy": explanation.policy, "rules": rules})
    else:
        policy_text.print_explanation(Screen(), explanation)


@command.command()
@click.option("-y", "--yes", is_flag=True, help="Confirm without being asked.")
@config_option
def confirm(yes: bool, path: Path | None) -> None:
    """Confirm an edit that allows more, and that a confined server could have made.

    Until you do, proxies keep the earlier policy, and do not start a server whose entry has changed.
    """
    from toolvet.proxy.edits.review import EditReview

    config = load_or_find(path)
    review = EditReview(config)
    if not (edits := review.review(config).unconfirmed):
        click.echo("No edit waits for confirmation.")
        return
    click.echo(f"While a confined server could write to {visible(str(config.path))}, it changed in these ways:")
    click.echo("\n".join(f"  {visible(edit)}" for edit in edits))
    if not yes:
        require_terminal("Read the changes, and pass --yes if they are yours.")
        click.confirm("Are these changes yours?", abort=True, err=True)
    review.confirm(config)
    click.echo("Confirmed. Running proxies apply the policy from their next call on.")
