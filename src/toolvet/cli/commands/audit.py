from pathlib import Path

import click

from toolvet.audit.options import DEFAULT_BUDGET, Options
from toolvet.cli import run
from toolvet.cli.arguments import json_object
from toolvet.cli.options import ServerCommand, select, select_one, with_config
from toolvet.cli.output import Output, judges, progress
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.dossier import Budget
from toolvet.errors import UsageError


@click.command("audit", cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Files for the tools to work on. They get a copy. Default: a small sample.",
)
@click.option("--download", is_flag=True, help="Let npx or uvx fetch the package first, with the real network.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For the explorer's choices. Default: 0.")
@click.option(
    "--calls",
    type=click.IntRange(1),
    default=DEFAULT_BUDGET.calls,
    metavar="N",
    help=f"The budget of calls for each server. Default: {DEFAULT_BUDGET.calls}.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(1, 86_400),
    default=DEFAULT_BUDGET.seconds,
    metavar="N",
    help=f"The budget of time for each server. Default: {DEFAULT_BUDGET.seconds}.",
)
@click.option(
    "--require-exercised",
    type=click.FloatRange(0, 100),
    default=0,
    metavar="PERCENT",
    help="Exit with 3 if a smaller share of a server's tools was exercised.",
)
@click.option("--call", "given", nargs=2, multiple=True, metavar="TOOL JSON", help="Make only these calls, in order.")
@with_config
@judges
def command(
    config: Config,
    output: Output,
    servers: tuple[str, ...],
    workspace: Path | None,
    download: bool,
    seed: int,
    calls: int,
    seconds: float,
    require_exercised: float,
    given: tuple[tuple[str, str], ...],
) -> None:
    """Compare what tools declare with what they are seen to do.

    A command runs only in the sandbox, where its tools are called with made-up arguments. Of a remote server, only
    the tools that its probes or --call name are called.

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
    options = Options(
        seed=seed,
        budget=Budget(calls, seconds),
        require_exercised=require_exercised,
        calls=tuple(Probe(tool, json_object(text, "--call")) for tool, text in given),
        workspace=workspace,
        download=download,
    )
    with progress() as say:
        report = run(audit_servers(config, names, options, say))
    output.finish(report, config, section)
