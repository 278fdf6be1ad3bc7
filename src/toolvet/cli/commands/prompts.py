from functools import partial

import click

from toolvet.cli.arguments import arg_option, args_option, parse_json_object, parse_pairs
from toolvet.cli.inspector import Inspector, with_inspector
from toolvet.cli.options import ServerCommand
from toolvet.report.inspection import show_prompts


@click.command(cls=ServerCommand)
@click.argument("words", nargs=-1, metavar="[SERVER] [PROMPT]")
@args_option
@arg_option
@click.option("-v", "--verbose", is_flag=True, help="Show whole descriptions.")
@with_inspector
def command(
    inspector: Inspector, words: tuple[str, ...], args: str | None, pairs: tuple[str, ...], verbose: bool
) -> None:
    """List prompts, or get one.

    \b
    Examples:
      toolvet prompts
      toolvet prompts notes greet --arg name=Ada
    """
    server, prompt = inspector.split_server_and_item(words)
    if server and prompt:
        params = {"name": prompt, "arguments": parse_json_object(args, "--args") | parse_pairs(pairs)}
        inspector.send_and_print(server, lambda session: session.request("prompts/get", params))
    else:
        inspector.print_lists(words, {"prompts": "prompts/list"}, partial(show_prompts, verbose=verbose))
