from pathlib import Path
from typing import Literal

import click

from toolvet.cli.common import print_table
from toolvet.cli.options import config_option
from toolvet.cli.output import json_option, print_json
from toolvet.config import load_or_find
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.text import one_line


@click.command()
@click.argument("trial", required=False)
@click.argument("verdict", type=click.Choice(["pass", "fail"]), required=False)
@click.option("--run", "name", default="latest", metavar="RUN", help="The run to review. Default: latest.")
@click.option("--note", default="", metavar="TEXT", help="The reason for your verdict.")
@config_option
@json_option
def command(
    trial: str | None, verdict: Literal["pass", "fail"] | None, name: str, note: str, path: Path | None, as_json: bool
) -> None:
    """List a run's ambiguous trials, or record your verdict on one.

    \b
    Examples:
      toolvet review
      toolvet review close-case/plain/3 fail --note 'It never says that the case is still open.'
    """
    from toolvet.scenario import reviews
    from toolvet.scenario.store import find_run, read_run

    if trial and not verdict:
        raise UsageError("give a verdict too: pass or fail.")
    run = read_run(folder := find_run(load_or_find(path), name))
    if trial and verdict:
        reviews.add_review(folder, run, trial, verdict, note, login_name())
    ambiguous_trials = reviews.review_queue(folder, run)
    if as_json:
        print_json({"format": 1, "run": run.id, "reviews": ambiguous_trials})
    else:
        rows = [
            (each.trial, each.review.verdict if each.review else "waiting", each.why, one_line(each.answer, 80))
            for each in ambiguous_trials
        ]
        print_table(["trial", "verdict", "why", "answer"], rows, "No trial of this run needs a review.")
