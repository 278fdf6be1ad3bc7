from functools import partial

import click

from toolvet.cli.inspector import Inspector, inspects
from toolvet.cli.options import ServerCommand
from toolvet.report.inspection import show_resources

_LISTS = {"resources": "resources/list", "resourceTemplates": "resources/templates/list"}


@click.command(cls=ServerCommand)
@click.argument("words", nargs=-1, metavar="[SERVER] [URI]")
@click.option("-v", "--verbose", is_flag=True, help="Show whole descriptions.")
@inspects
def command(inspector: Inspector, words: tuple[str, ...], verbose: bool) -> None:
    """List resources and their templates, or read one.

    \b
    Examples:
      toolvet resources
      toolvet resources notes note://hello
    """
    server, uri = inspector.server_and_item(words)
    if server and uri:
        inspector.ask_one(server, lambda session: session.request("resources/read", {"uri": uri}))
    else:
        inspector.list_all(words, _LISTS, partial(show_resources, verbose=verbose))
