"""The command `toolvet trace scenario`."""

import shlex
from pathlib import Path

import click

from toolvet.core.text import count, visible


@click.command("scenario")
@click.argument("file", type=Path)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--call", metavar="ID|TOOL", help="The call that must not happen again. Default: the last call that was stopped."
)
def command(file: Path, folder: Path, call: str | None) -> None:
    """Turn an incident's trace into a small scenario with mocked servers and masked secrets.

    \b
    Example:
      toolvet trace scenario monday.jsonl incidents/refund --call send_money
    """
    from toolvet.scenario.incident import write_scenario

    path, kept, total = write_scenario(file, folder.absolute(), call)
    click.echo(
        f"Kept {kept} of {count(total, 'call')}. Their replies are in the recording: read it before you commit it."
    )
    click.echo(visible(f"Run it with: toolvet run -c {shlex.quote(str(folder / path.name))}"))
