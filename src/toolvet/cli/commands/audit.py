import click
from msgspec import structs

from toolvet.audit.options import Options
from toolvet.cli import run
from toolvet.cli.arguments import json_object
from toolvet.cli.exploring import explores
from toolvet.cli.options import ServerCommand, select, select_one, with_config
from toolvet.cli.output import Output, judges, progress
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.errors import UsageError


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
@explores
@with_config
@judges
def command(
    config: Config,
    output: Output,
    servers: tuple[str, ...],
    options: Options,
    require_exercised: float,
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
    from toolvet.report.audit_text import section

    if given and len(servers) > 1:
        raise UsageError("--call goes with one server.")
    names = [select_one(config, next(iter(servers), None))] if given else select(config, servers)
    calls = tuple(Probe(tool, json_object(text, "--call")) for tool, text in given)
    options = structs.replace(options, require_exercised=require_exercised, calls=calls)
    with progress() as say:
        report = run(audit_servers(config, names, options, say))
    output.finish(report, config, section)
