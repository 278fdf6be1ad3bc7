import sys

import click

from toolvet.cli import run_async
from toolvet.cli.output import json_option, print_json


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Test what works on this machine, and say how to fix the rest. Exits 3 if audits cannot run.

    \b
    Example:
      toolvet doctor
    """
    from toolvet.report.screen import Screen
    from toolvet.servers.doctor import check_requirements

    parts = run_async(check_requirements())
    if as_json:
        print_json({"format": 1, "parts": parts})
    screen = Screen()
    for part in [] if as_json else parts:
        mark = ("✓", "green") if part.works else ("✖", "bold red") if part.essential else ("–", "yellow")  # noqa: RUF001
        summary, _, advice = part.detail.partition("\n")
        screen.line(mark, f" {part.name}: {summary}")
        if advice:
            screen.line(advice, indent=4, wrap=False)
    sys.exit(0 if all(part.works for part in parts if part.essential) else 3)
