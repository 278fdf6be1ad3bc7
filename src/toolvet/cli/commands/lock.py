import sys
from pathlib import Path

import click

from toolvet.check import Locked, lock_from_traces, lock_servers
from toolvet.cli import run
from toolvet.cli.options import ServerCommand, needs_no_server, select, with_config
from toolvet.cli.output import json_option, print_json, progress
from toolvet.config import Config, require_consent
from toolvet.errors import UsageError
from toolvet.report import lock_text

MAX_SAMPLES = 1_000


@click.command(cls=ServerCommand)
@click.argument("names", nargs=-1, metavar="[SERVER]...")
@click.option("--lock", "lock_path", type=Path, metavar="FILE", help="Default: toolvet.lock beside the configuration.")
@click.option("--samples", type=click.IntRange(1, MAX_SAMPLES), default=1, metavar="N", help="Make each probe N times.")
@click.option("--explore", is_flag=True, help="Also find calls that work, in a sandbox, and lock their effects.")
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
@with_config
@json_option
def command(
    config: Config,
    names: tuple[str, ...],
    lock_path: Path | None,
    samples: int,
    explore: bool,
    seed: int,
    traces: tuple[Path, ...],
    as_json: bool,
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
    path = lock_path or config.lock_path
    if traces and (explore or samples > 1):
        raise UsageError("--from-trace starts no server, so it goes with neither --explore nor --samples.")
    if not traces:
        require_consent(config, names := tuple(select(config, names)))
    with progress() as say:
        if traces:
            say("reading the traces")
            outcomes = lock_from_traces(config, traces, names, path)
        else:
            chosen = seed if explore else None
            outcomes = run(lock_servers(config, names, path, samples=samples, explore_seed=chosen, progress=say))
    _tell(outcomes, path, seed if explore else None, as_json)


def _tell(outcomes: list[Locked], path: Path, seed: int | None, as_json: bool) -> None:
    if as_json:
        print_json(lock_text.document(outcomes, path, seed))
    else:
        lock_text.show(outcomes, path, seed)
    sys.exit(min((each.error.exit_code for each in outcomes if each.error), default=0))
