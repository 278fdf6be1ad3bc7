"""The command `toolvet trace scenario`."""

import shlex
from pathlib import Path
from typing import Any

import click

from toolvet.core.errors import UsageError
from toolvet.core.text import count, one_line, visible


@click.command("scenario")
@click.argument("files", type=Path, nargs=-1, required=True, metavar="FILE...")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--call", metavar="ID|TOOL", help="The call that must not happen again. Default: the most suspect one.")
@click.option("--all-calls", is_flag=True, help="Record the replies to all calls of the task, not only to its causes.")
@click.option("--server", default="tools", metavar="NAME", help="The mocked server for tools known only from spans.")
@click.option(
    "--own-tool", "own_tools", multiple=True, metavar="NAME", help="A function of the agent, which is not to be mocked."
)
@click.option("--personal", "personal_fields", multiple=True, metavar="FIELD", help="A further field of personal data.")
@click.option("--keep-personal-data", is_flag=True, help="Do not replace names, addresses and the like.")
def command(files: tuple[Path, ...], folder: Path, **options: Any) -> None:
    """Turn an incident into a small scenario with mocked servers, and without secrets or personal data.

    A FILE is a trace, or an agent's OpenTelemetry spans as OTLP.

    \b
    Examples:
      toolvet trace scenario monday.jsonl incidents/refund --call send_money
      toolvet trace scenario spans.json incidents/refund --server shop
    """
    from toolvet.config.server import check_server_name
    from toolvet.scenario.incident import IncidentOptions, write_scenario

    try:
        check_server_name(options["server"])
    except ValueError as error:
        raise UsageError(f"--server: {error}.") from None
    written = write_scenario(files, folder.absolute(), IncidentOptions(**options))
    click.echo(f"The offending call is {one_line(written.offending)}: {written.why}. --call names another.")
    if written.caveat:
        click.echo(written.caveat)
    if written.replaced:
        kinds = ", ".join(f"{kind} ({number:,})" for kind, number in written.replaced.items())
        click.echo(f"Replaced personal data with made-up values: {kinds}.")
    click.echo(
        f"Kept {written.kept} of {count(written.total, 'call')}. Their replies are in the recording. "
        "It may hold personal data that was not recognised, so read it before you commit it."
    )
    click.echo(visible(f"Run it with: toolvet run -c {shlex.quote(str(folder / written.path.name))}"))
