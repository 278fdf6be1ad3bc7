from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolvet.cli import run
from toolvet.cli.arguments import args_option, json_object
from toolvet.cli.operating import config_option, load
from toolvet.cli.options import select_one
from toolvet.cli.output import Output, json_option, judges, print_json
from toolvet.config import Config
from toolvet.errors import ToolvetError, UsageError
from toolvet.text import visible

if TYPE_CHECKING:
    from toolvet.contract import Inventory
    from toolvet.policy.call import Subject


@click.group()
def command() -> None:
    """Test a policy before it is in force. No tool is called.

    \b
    Examples:
      toolvet policy check
      toolvet policy explain cases/export --args '{"path": "/etc/passwd"}'
    """


@command.command()
@config_option
@judges
def check(path: Path | None, output: Output) -> None:
    """Flag rules that match nothing or can never apply, and run `policy.examples`.

    A server that neither the lock nor a dossier describes is started, and asked for its lists.
    """
    from toolvet.policy.review import review, servers_to_ask

    config = load(path)
    output.finish(review(config, run(_inventories(config, servers_to_ask(config)))), config)


async def _inventories(config: Config, names: list[str]) -> "dict[str, Inventory]":
    from toolvet.config.tracing import open_trace
    from toolvet.contract import take_inventory
    from toolvet.reach import reach

    found = {}
    for name in names:
        try:
            async with reach(config, name, open_trace(config, "policy", None)) as session:
                found[name] = await take_inventory(session)
        except ToolvetError as error:  # The report will say that this server's tools are not known.
            click.echo(f"warning: {visible(str(error))}", err=True)
    return found


@command.command()
@click.argument("words", nargs=-1, required=True, metavar="SERVER/NAME")
@args_option
@click.option("--identity", default="local", metavar="NAME", help="The caller's identity. Default: local.")
@click.option("--kind", type=click.Choice(["tool", "resource", "prompt"]), default="tool", help="Default: tool.")
@config_option
@json_option
def explain(
    words: tuple[str, ...], args: str | None, identity: str, kind: "Subject", path: Path | None, as_json: bool
) -> None:
    """Show which rule decides a call, and why. The call is treated as the first of a new task."""
    from toolvet.policy.call import Call
    from toolvet.policy.rehearsal import rehearse
    from toolvet.report import policy_text
    from toolvet.report.screen import Screen

    if len(words) > 2:
        raise UsageError("name one call, as SERVER/NAME. Its arguments go after --args.")
    config = load(path)
    server, slash, name = "/".join(words).partition("/")
    call = Call(
        select_one(config, server if slash else None), kind, name or server, json_object(args, "--args"), identity
    )
    with rehearse(config) as rehearsal:
        explained = rehearsal.explain(call)
    if as_json:
        verdict, rules = explained.verdict, [rule._asdict() for rule in explained.rules]
        decision = {"effect": verdict.effect, "ground": verdict.ground, "rule": verdict.rule, "reason": verdict.reason}
        print_json({"format": 1, **decision, "policy": explained.policy, "rules": rules})
    else:
        policy_text.explanation(Screen(), explained)
