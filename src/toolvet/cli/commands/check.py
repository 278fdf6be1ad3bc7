from pathlib import Path

import click
from msgspec import structs

from toolvet.cli import run_async
from toolvet.cli.arguments import download_option
from toolvet.cli.options import ServerCommand, select_servers, with_config
from toolvet.cli.output import ReportOutput, progress_line, with_report_output
from toolvet.config import Config, require_consent
from toolvet.contract.check import CheckOptions, check_servers
from toolvet.contract.lock_file import LockFile
from toolvet.core.errors import UsageError

MAX_REPEAT = 1_000_000
MAX_CONCURRENCY = 1_000


@click.command(cls=ServerCommand)
@click.argument("names", nargs=-1, metavar="[SERVER]...")
@click.option("--lock", "lock_path", type=Path, metavar="FILE", help="Default: toolvet.lock beside the configuration.")
@click.option("--no-lock", is_flag=True, help="Check health and lint only.")
@click.option("--auth", is_flag=True, help="Also test whether the server refuses bad tokens.")
@click.option("--repeat", type=click.IntRange(1, MAX_REPEAT), metavar="N", help="Make each probe N times, and time it.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, MAX_CONCURRENCY),
    default=1,
    metavar="N",
    help="How many callers make the repeated probes at once.",
)
@download_option
@with_config
@with_report_output
def command(
    config: Config,
    output: ReportOutput,
    names: tuple[str, ...],
    lock_path: Path | None,
    no_lock: bool,
    auth: bool,
    repeat: int | None,
    concurrency: int,
    download: bool,
) -> None:
    """Check health, lint, and drift from the lock.

    Only the tools under "probes" are called. Exits 1 on a failing finding, and 3 if something could not be checked.

    \b
    Examples:
      toolvet check
      toolvet check cases --junit report.xml --fail-on warning
      toolvet check --repeat 200 --concurrency 8
      toolvet check --no-lock -- python server.py
    """
    config = structs.replace(config, download_agreed=download)
    if no_lock and lock_path:
        raise UsageError("pass either --lock or --no-lock.")
    selected, path = select_servers(config, names), lock_path or config.lock_path
    lock = LockFile(path) if path.exists() and not no_lock else None
    require_consent(config, selected)
    # Without --repeat, --concurrency makes one first round, and then one round for each concurrent caller.
    rounds = repeat or (concurrency + 1 if concurrency > 1 else 1)
    options = CheckOptions(auth=auth, repeat=rounds, concurrency=concurrency, needs_lock=not no_lock)
    with progress_line() as show_progress:
        report = run_async(check_servers(config, selected, lock, options, show_progress))
    output.write_and_exit(report, config)
