import sys
from pathlib import Path

import click
from msgspec import structs

from toolvet.cli import run_async
from toolvet.cli.arguments import download_option
from toolvet.cli.options import ServerCommand, needs_no_server, select_servers, with_config
from toolvet.cli.output import json_option, print_json, progress_line
from toolvet.config import Config, require_consent
from toolvet.contract.check import LockOutcome, lock_from_traces, lock_servers
from toolvet.core.errors import UsageError, combined_exit_code
from toolvet.report import lock_text

MAX_SAMPLES = 1_000


@click.command(cls=ServerCommand)
@click.argument("names", nargs=-1, metavar="[SERVER]...")
@click.option("--lock", "lock_path", type=Path, metavar="FILE", help="Default: toolvet.lock beside the configuration.")
@click.option("--samples", type=click.IntRange(1, MAX_SAMPLES), default=1, metavar="N", help="Make each probe N times.")
@click.option("--explore", is_flag=True, help="Also find calls that work, in a sandbox, and lock their effects.")
@click.option("--live-writes", is_flag=True, help="Let --explore change the real services under sandbox.hosts.")
@click.option("--seed", type=int, default=0, metavar="N", help="The seed for --explore. Default: 0.")
@click.option(
    "--from-trace",
    "traces",
    type=Path,
    multiple=True,
    metavar="FILE",
    callback=needs_no_server,
    help="Infer or widen shapes from recorded traffic. No server is started.",
)
@download_option
@with_config
@json_option
def command(
    config: Config,
    names: tuple[str, ...],
    lock_path: Path | None,
    samples: int,
    explore: bool,
    live_writes: bool,
    seed: int,
    traces: tuple[Path, ...],
    as_json: bool,
    download: bool,
) -> None:
    """Write a lock of what servers declare and how their replies are shaped.

    Commit the file; `toolvet check` compares the servers with it. Servers that are not named keep their entries.

    \b
    Examples:
      toolvet lock
      toolvet lock cases --samples 3
      toolvet lock --explore
      toolvet lock --from-trace week.jsonl
    """
    config = structs.replace(config, download_agreed=download)
    path = lock_path or config.lock_path
    if traces and (explore or samples > 1):
        raise UsageError("--from-trace starts no server, so it goes with neither --explore nor --samples.")
    if not traces:
        require_consent(config, names := tuple(select_servers(config, names)))
    with progress_line() as show_progress:
        if traces:
            show_progress("reading the traces")
            outcomes = lock_from_traces(config, traces, names, path)
        else:
            explore_seed = seed if explore else None
            outcomes = run_async(
                lock_servers(
                    config,
                    names,
                    path,
                    samples=samples,
                    explore_seed=explore_seed,
                    live_writes=live_writes,
                    progress=show_progress,
                )
            )
    _print_and_exit(outcomes, path, seed if explore else None, as_json)


def _print_and_exit(outcomes: list[LockOutcome], path: Path, seed: int | None, as_json: bool) -> None:
    if as_json:
        print_json(lock_text.lock_json(outcomes, path, seed))
    else:
        lock_text.print_lock_summary(outcomes, path, seed)
    sys.exit(combined_exit_code(each.error for each in outcomes if each.error))
