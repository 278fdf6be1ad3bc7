from pathlib import Path

import click

from toolvet.cli.options import config_option
from toolvet.cli.output import ReportOutput, with_report_output
from toolvet.config import load_if_present


@click.command()
@click.argument("old")
@click.argument("new")
@config_option
@with_report_output
def command(old: str, new: str, path: Path | None, output: ReportOutput) -> None:
    """Show what changed between two runs, and tell regressions from noise.

    A run is named by its id, its folder, `latest` or `previous`.

    \b
    Examples:
      toolvet compare previous latest
      toolvet compare baseline/ latest --markdown regressions.md
    """
    from toolvet.report.comparison_text import print_compared_runs
    from toolvet.scenario.comparison import compare
    from toolvet.scenario.store import StoredRun, find_run, read_run

    config = load_if_present(path)
    folders = [find_run(config, name) for name in (old, new)]
    report = compare(*(StoredRun(folder, read_run(folder)) for folder in folders))
    output.write_and_exit(report, config, lead=print_compared_runs)
