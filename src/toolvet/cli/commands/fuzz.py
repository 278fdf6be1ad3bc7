import click

from toolvet.audit.options import AuditOptions
from toolvet.cli import run_async
from toolvet.cli.audit_options import with_audit_options
from toolvet.cli.options import ServerCommand, select_servers, with_config
from toolvet.cli.output import ReportOutput, progress_line, with_report_output
from toolvet.config import Config


@click.command(cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Only this tool.")
@with_audit_options
@with_config
@with_report_output
def command(
    config: Config, output: ReportOutput, servers: tuple[str, ...], tools: tuple[str, ...], options: AuditOptions
) -> None:
    """Call tools with invalid arguments, in the sandbox.

    It tries wrong types, values past the limits, and missing and unexpected fields. It also tries what a misled model
    might send: commands, options, queries, paths that leave the workspace, and URLs of private addresses.

    \b
    Examples:
      toolvet fuzz -- python server.py
      toolvet fuzz cases --tool export --seed 7
    """
    from toolvet.audit.fuzz import fuzz_servers

    with progress_line(logged=True) as show_progress:
        report = run_async(fuzz_servers(config, select_servers(config, servers), options, tools, show_progress))
    output.write_and_exit(report, config)
