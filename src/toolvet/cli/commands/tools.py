from functools import partial

import click

from toolvet.cli.inspector import Inspector, with_inspector
from toolvet.cli.options import ServerCommand
from toolvet.report.inspection import show_tools


@click.command(cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option("-v", "--verbose", is_flag=True, help="Show whole descriptions, and the server's instructions.")
@with_inspector
def command(inspector: Inspector, servers: tuple[str, ...], verbose: bool) -> None:
    """List the tools of servers, with their descriptions and annotations.

    \b
    Examples:
      toolvet tools
      toolvet tools --url https://example.com/mcp --header 'Authorization: Bearer ${TOKEN}'
      toolvet tools --raw -- python server.py
    """
    inspector.print_lists(servers, {"tools": "tools/list"}, partial(show_tools, verbose=verbose))
