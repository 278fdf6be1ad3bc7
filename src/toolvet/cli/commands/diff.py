import shlex
from pathlib import Path

import click
from msgspec.structs import replace

from toolvet.cli.output import Output, judges
from toolvet.config import load
from toolvet.contract import LockFile, compare_locks
from toolvet.results import Report


@click.command()
@click.argument("old", type=Path)
@click.argument("new", type=Path)
@click.option("-c", "--config", "path", type=Path, metavar="FILE", help='A toolvet.yaml whose "accept" list applies.')
@judges
def command(output: Output, old: Path, new: Path, path: Path | None) -> None:
    """Show what changed between two locks, and which changes are breaking. No server is started.

    \b
    Examples:
      toolvet diff old.lock toolvet.lock
      toolvet diff <(git show main:toolvet.lock) toolvet.lock --markdown drift.md
    """
    again = shlex.join(["toolvet", "diff", str(old), str(new)])
    found = compare_locks(LockFile(old), LockFile(new))
    results = [replace(result, reproduce=again) if result.severity else result for result in found]
    output.finish(Report(command="diff", results=results), load(path) if path else None)
