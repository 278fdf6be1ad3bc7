import shlex
from pathlib import Path

import click
from msgspec.structs import replace

from toolvet.cli.options import config_option
from toolvet.cli.output import ReportOutput, with_report_output
from toolvet.config import load
from toolvet.contract.drift import compare_locks
from toolvet.contract.lock_file import LockFile
from toolvet.core.results import Report


@click.command()
@click.argument("old", type=Path)
@click.argument("new", type=Path)
@config_option
@with_report_output
def command(output: ReportOutput, old: Path, new: Path, path: Path | None) -> None:
    """Show what changed between two locks, and which changes are breaking. No server is started.

    With -c, the "accept" list of that configuration applies.

    \b
    Examples:
      toolvet diff old.lock toolvet.lock
      toolvet diff <(git show main:toolvet.lock) toolvet.lock --markdown drift.md
    """
    reproduce_command = shlex.join(["toolvet", "diff", str(old), str(new)])
    differences = compare_locks(LockFile(old), LockFile(new))
    results = [replace(result, reproduce=reproduce_command) if result.severity else result for result in differences]
    output.write_and_exit(Report(command="diff", results=results), load(path) if path else None)
