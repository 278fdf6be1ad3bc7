import click
from msgspec import structs

from toolvet.audit.options import DEFAULT_TIMER_WAIT_S, AuditOptions
from toolvet.cli import run_async
from toolvet.cli.arguments import parse_json_object
from toolvet.cli.audit_options import with_audit_options
from toolvet.cli.options import ServerCommand, select_server, select_servers, with_config
from toolvet.cli.output import ReportOutput, progress_line, with_report_output
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.core.errors import UsageError


@click.command("audit", cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option(
    "--require-exercised",
    type=click.FloatRange(0, 100),
    default=0,
    metavar="PERCENT",
    help="Exit with 3 if a smaller share of a server's tools was exercised.",
)
@click.option("--call", "given", nargs=2, multiple=True, metavar="TOOL JSON", help="Make only these calls, in order.")
@click.option(
    "--timer-wait",
    type=click.FloatRange(0, 800),
    default=DEFAULT_TIMER_WAIT_S,
    envvar="TOOLVET_TIMER_WAIT",
    metavar="SECONDS",
    help=f"How long to wait for a server's timers, if it has any. 0 turns that off. Default: {DEFAULT_TIMER_WAIT_S}.",
)
@with_audit_options
@with_config
@with_report_output
def command(
    config: Config,
    output: ReportOutput,
    servers: tuple[str, ...],
    options: AuditOptions,
    require_exercised: float,
    timer_wait: float,
    given: tuple[tuple[str, str], ...],
) -> None:
    """Compare what tools declare with what they are seen to do.

    A local server runs only in the sandbox, where its tools are called with made-up arguments. For a remote server,
    only the tools that its probes or --call name are called.

    \b
    Examples:
      toolvet audit -- python server.py
      toolvet audit --download --workspace docs -- npx -y @modelcontextprotocol/server-filesystem .
      toolvet audit cases --require-exercised 80 --html audit.html
      toolvet audit cases --call export '{"path": "all.json"}'
    """
    from toolvet.audit.auditor import audit_servers
    from toolvet.report.audit_text import print_audit_lead, print_audit_section

    if given and len(servers) > 1:
        raise UsageError("--call goes with one server.")
    names = [select_server(config, next(iter(servers), None))] if given else select_servers(config, servers)
    calls = tuple(Probe(tool, parse_json_object(text, "--call")) for tool, text in given)
    options = structs.replace(options, require_exercised=require_exercised, calls=calls, timer_wait_s=timer_wait)
    with progress_line(logged=True) as show_progress:
        report = run_async(audit_servers(config, names, options, show_progress))
    output.write_and_exit(report, config, print_audit_section, print_audit_lead)
