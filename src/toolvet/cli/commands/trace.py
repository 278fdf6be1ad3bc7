import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from toolvet.cli import trace_export, trace_replay, trace_scenario
from toolvet.cli.output import json_option, print_json
from toolvet.core.text import count, visible
from toolvet.core.trace import Integrity, read, verify
from toolvet.core.trace.hash_chain import user_public_key
from toolvet.core.trace.reader import event_classes, read_header
from toolvet.report import timeline

_EVENT_TYPES = click.Choice(sorted(event_classes()))
_EXIT_CODES = {Integrity.WHOLE: 0, Integrity.ALTERED: 1, Integrity.INCOMPLETE: 3}


@click.group()
def command() -> None:
    """Read a trace. None of these commands starts a server.

    \b
    Examples:
      toolvet trace show session.jsonl --problems
      toolvet trace verify session.jsonl
    """


@command.command()
@click.argument("file", type=Path)
@click.option("--server", metavar="PATTERN", help="Only this server.")
@click.option("--tool", metavar="PATTERN", help="Only calls of this tool, and what belongs to them.")
@click.option("--type", "types", multiple=True, type=_EVENT_TYPES, metavar="TYPE", help="Only such events.")
@click.option("--session", metavar="ID", help="Only this session.")
@click.option("--call", metavar="ID", help="Only this call.")
@click.option("--grep", metavar="TEXT", help="Only lines that hold this text, in any case.")
@click.option("--problems", is_flag=True, help="Only errors, refusals, faults and calls with no reply.")
@click.option("--full", is_flag=True, help="Do not shorten lines, and show a message on both sides of the proxy.")
@json_option
def show(file: Path, types: tuple[str, ...], grep: str | None, full: bool, as_json: bool, **filters: Any) -> None:
    """Print a trace's events as a timeline.

    \b
    Examples:
      toolvet trace show session.jsonl --tool 'update*'
      toolvet trace show session.jsonl --type decision --json
    """
    read_header(file)
    event_filter = timeline.EventFilter(kinds=types, text=grep, **filters)
    rows = filter(event_filter.matches, timeline.event_rows(read(file), both_sides=full or as_json))
    if as_json:
        _print_events(rows)
        return
    width = sys.maxsize if full else shutil.get_terminal_size((240, 0)).columns
    for row in rows:
        click.secho(timeline.format_row(row, width), fg="red" if row.is_problem else None)


def _print_events(rows: Iterable[timeline.EventRow]) -> None:
    """Print the events as one JSON document, without holding them all in memory."""
    sys.stdout.write('{"format": 1, "events": [')
    for index, row in enumerate(rows):
        sys.stdout.write(f"{',' if index else ''}\n{json.dumps(timeline.as_json(row.event))}")
    sys.stdout.write("\n]}\n")


@command.command("verify")
@click.argument("file", type=Path)
@click.option("--key", metavar="HEX", help="Require this public key on the seal. `own` means your own key.")
@json_option
def verify_command(file: Path, key: str | None, as_json: bool) -> None:
    """Say whether a trace is whole (exit 0), altered (1), or cut short or unsealed (3).

    \b
    Examples:
      toolvet trace verify session.jsonl
      toolvet trace verify session.jsonl --key own
    """
    verification = verify(file, user_public_key() if key == "own" else key)
    if as_json:
        print_json(verification)
    elif verification.integrity is Integrity.WHOLE:
        key_owner = "your key" if verification.key == user_public_key() else "a key that is not yours"
        remark = f"; {verification.detail}" if verification.detail else ""
        click.echo(
            visible(
                f"whole: {count(verification.events, 'event')}, sealed with {key_owner}, {verification.key}{remark}"
            )
        )
    else:
        click.echo(visible(f"{verification.integrity}: {verification.detail}"))
    sys.exit(_EXIT_CODES[verification.integrity])


command.add_command(trace_export.command)
command.add_command(trace_replay.command)
command.add_command(trace_scenario.command)
