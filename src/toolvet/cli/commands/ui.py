import asyncio
from pathlib import Path

import click

from toolvet.cli import run_async
from toolvet.cli.options import config_option
from toolvet.cli.serving import run_until_signal
from toolvet.config import Config, load_or_find, require_consent


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), default=0, metavar="N", help="Default: a free one.")
@click.option("--read-only", is_flag=True, help="Show the evidence, and refuse every call, approval and edit.")
@config_option
def command(port: int, read_only: bool, path: Path | None) -> None:
    """Open the local page: inspector, approvals, dossiers, traces, runs and health.

    \b
    Examples:
      toolvet ui
      toolvet ui --read-only --port 8700
    """
    config = load_or_find(path)
    if not read_only:  # Ask for consent now, because the page cannot ask on the terminal later.
        require_consent(config, list(config.servers))
    run_async(run_until_signal(_serve(config, port, read_only)))


async def _serve(config: Config, port: int, read_only: bool) -> None:
    from toolvet.ui import serve

    async with serve(config, port, read_only) as address:
        click.echo(f"Open {address}")
        click.echo("The address holds the token, so keep it to yourself. Ctrl-C ends this.", err=True)
        await asyncio.Event().wait()
