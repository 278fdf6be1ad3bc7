"""The command `toolvet dossier develop`."""

from pathlib import Path

import click

from toolvet.cli.options import config_option
from toolvet.config import load_or_find
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line


@click.command()
@click.argument("server")
@click.option("--off", is_flag=True, help="Hold the server to its approved code again.")
@config_option
def develop(server: str, off: bool, path: Path | None) -> None:
    """Let a server that you are writing run with code that differs from its approval, on this machine only.

    Its confinement, its pinned tools and the policy still apply.
    """
    from toolvet.servers.pinning.development import set_in_development

    config = load_or_find(path)
    if config.server(server).command is None:
        raise UsageError(f'server "{one_line(server)}" is remote, so its approval binds no code.')
    set_in_development(config, server, not off)
    if off:
        click.echo(f'"{one_line(server)}" is held to its approved code again.')
    else:
        click.echo(f'On this machine, "{one_line(server)}" now runs whatever its code is. --off ends that.')
