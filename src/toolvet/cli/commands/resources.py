from functools import partial

import click

from toolvet.cli.inspector import Inspector, with_inspector
from toolvet.cli.options import ServerCommand
from toolvet.report.inspection import show_resources

_LISTS = {"resources": "resources/list", "resourceTemplates": "resources/templates/list"}


@click.command(cls=ServerCommand)
@click.argument("words", nargs=-1, metavar="[SERVER] [URI]")
@click.option("-v", "--verbose", is_flag=True, help="Show whole descriptions.")
@with_inspector
def command(inspector: Inspector, words: tuple[str, ...], verbose: bool) -> None:
    """List resources and their templates, or read one.

    \b
    Examples:
      toolvet resources
      toolvet resources notes note://hello
    """
    server, uri = inspector.split_server_and_item(words)
    if server and uri:
        inspector.send_and_print(server, lambda session: session.request("resources/read", {"uri": uri}))
    else:
        inspector.print_lists(words, _LISTS, partial(show_resources, verbose=verbose))
