import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toolvet import cli
from toolvet import config as configuration
from toolvet.cli.options import config_option
from toolvet.cli.output import ReportOutput, progress_line, with_report_output
from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.config.scenario import MAX_TRIALS
from toolvet.core.errors import UsageError
from toolvet.core.results import Severity

if TYPE_CHECKING:
    from toolvet.scenario.model import ScenarioRun
    from toolvet.scenario.runner import ProgressCallback
    from toolvet.scenario.store import StoredRun

MAX_JOBS = 256


@click.command()
@click.argument("scenarios", nargs=-1, metavar="[SCENARIO]...")
@config_option
@click.option(
    "--trials",
    type=click.IntRange(1, MAX_TRIALS),
    metavar="N",
    help="The number of trials, in place of each scenario's own.",
)
@click.option("--seed", type=int, metavar="N", help="Seed for faults and decoys, but not for a model. Default: random.")
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Only these cases of a table. It takes patterns.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only scenarios with one of these tags.")
@click.option(
    "--severity", type=click.Choice(list(map(str, Severity))), help="Only scenarios of at least this severity."
)
@click.option("--split", type=click.Choice(["dev", "validation"]), help="Only the scenarios of this split.")
@click.option("--only", metavar="TRIAL", help="One trial, by the id that a finding gives.")
@click.option(
    "--threshold", type=click.FloatRange(0, 1), metavar="SHARE", help="The share of trials that must succeed."
)
@click.option(
    "--jobs", type=click.IntRange(1, MAX_JOBS), metavar="N", help="Trials at a time. Default: one for each core."
)
@click.option("--cluster", metavar="ADDRESS", help="Run the trials on this Dask scheduler's workers.")
@click.option("--record", metavar="FOLDER", help="Keep the replies of each scenario's model in this folder.")
@click.option("--replay", metavar="FOLDER", help="Run the agents against the replies in this folder, with no model.")
@click.option("--resume", metavar="RUN", help="Continue an interrupted run: its id, its folder, or `latest`.")
@click.option("--rejudge", metavar="RUN", help="Judge a stored run by the current checks, with no agent and no server.")
@with_report_output
def command(
    scenarios: tuple[str, ...],
    path: Path | None,
    seed: int | None,
    jobs: int | None,
    cluster: str | None,
    resume: str | None,
    rejudge: str | None,
    severity: str | None,
    output: ReportOutput,
    **selection_options: Any,
) -> None:
    """Run scenarios that test an agent by what it does.

    Each trial starts the agent behind the proxy, with a fresh workspace and fresh servers, and is judged by its calls
    and by the state that they leave. A SCENARIO is a name, a pattern of names, or a file.

    \b
    Examples:
      toolvet run
      toolvet run close-case --trials 20 --html report.html
      toolvet run --tag payments --split validation --threshold 0.95
      toolvet run --replay recordings
      toolvet run --resume latest
      toolvet run --rejudge latest
    """
    from toolvet.report.run_text import print_run_section
    from toolvet.scenario import runner
    from toolvet.scenario.cluster import cluster_executor
    from toolvet.scenario.findings import build_rated_report
    from toolvet.scenario.local import local_executor
    from toolvet.scenario.model import Selection
    from toolvet.scenario.store import find_run

    files = tuple(word for word in scenarios if word.endswith((".yaml", ".yml")) or os.sep in word)
    names = tuple(word for word in scenarios if word not in files)
    selection = Selection(
        names=names, files=files, severity=Severity(severity) if severity else None, **selection_options
    )
    config = configuration.load_or_find(path)
    if resume or rejudge:
        allowed = Selection(threshold=selection.threshold if rejudge else None)
        if (resume and rejudge) or seed is not None or selection != allowed:
            raise UsageError("--resume and --rejudge take the scenarios, trials and seed from the stored run.")
    executor = cluster_executor(cluster, config.folder, jobs) if cluster else local_executor(jobs)
    if rejudge:
        stored = runner.rejudge(config, find_run(config, rejudge), threshold=selection.threshold)
    elif resume:
        folder = find_run(config, resume)
        stored = _run_with_progress(
            config,
            output,
            lambda on_progress: runner.resume(config, folder, executor=executor, progress=on_progress),
            folder,
        )
    else:
        stored = _run_with_progress(
            config,
            output,
            lambda on_progress: runner.run_scenarios(
                config, selection, seed=seed, executor=executor, progress=on_progress
            ),
        )
    report = cli.run_async(build_rated_report(config, stored, output.fail_on))
    output.write_and_exit(report, config, partial(print_run_section, fail_on=output.fail_on))


def _run_with_progress(
    config: Config,
    output: ReportOutput,
    start: "Callable[[ProgressCallback], Coroutine[Any, Any, StoredRun]]",
    resumed: Path | None = None,
) -> "StoredRun":
    """Run trials with a progress line. If the user interrupts them, report what was found, and how to resume."""
    from toolvet.scenario.store import runs_folder

    run_id = None
    try:
        with progress_line() as show_progress:

            def report_progress(run: "ScenarioRun", done: int, failed: int) -> None:
                nonlocal run_id
                run_id = run.id
                show_progress(f"{done:,} of {run.planned:,} trials done, {failed:,} failed (seed {run.seed})")

            return cli.run_async(start(report_progress))
    except KeyboardInterrupt:
        if run_id:
            _report_interrupted(config, output, resumed or runs_folder(config) / run_id)
            click.echo(f"To go on: {command_line(config, 'run', '--resume', run_id)}", err=True)
        raise


def _report_interrupted(config: Config, output: ReportOutput, folder: Path) -> None:
    from toolvet.report.run_text import print_run_section
    from toolvet.scenario.findings import build_run_report
    from toolvet.scenario.store import StoredRun, read_run

    report = build_run_report(config, StoredRun(folder, read_run(folder)))
    with suppress(SystemExit):  # The exit code is that of the interruption.
        output.write_and_exit(report, config, partial(print_run_section, fail_on=output.fail_on))
