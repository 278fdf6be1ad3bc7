import click

from toolvet.audit.options import Options
from toolvet.cli import run
from toolvet.cli.exploring import explores
from toolvet.cli.options import ServerCommand, select, with_config
from toolvet.cli.output import Output, judges, progress
from toolvet.config import Config


@click.command(cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Only this tool.")
@explores
@with_config
@judges
def command(config: Config, output: Output, servers: tuple[str, ...], tools: tuple[str, ...], options: Options) -> None:
    """Call tools with invalid arguments, in the sandbox.

    It tries wrong types, values past the limits, missing and unexpected fields, and paths that leave the workspace.

    \b
    Examples:
      toolvet fuzz -- python server.py
      toolvet fuzz cases --tool export --seed 7
    """
    from toolvet.audit.fuzz import fuzz_servers

    with progress() as say:
        report = run(fuzz_servers(config, select(config, servers), options, tools, say))
    output.finish(report, config)
