"""The options that `audit` and `fuzz` share."""

from functools import wraps
from pathlib import Path
from typing import Any

import click

from toolvet.audit.dossier import Budget
from toolvet.audit.options import DEFAULT_BUDGET, AuditOptions
from toolvet.cli.arguments import download_option
from toolvet.cli.options import Callback

_OPTIONS = (
    click.option(
        "--workspace",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Files for the tools to work on. They get a copy. Default: a small sample.",
    ),
    download_option,
    click.option(
        "--live-writes/--no-live-writes",
        default=None,
        help="Let all calls, or none, change the real services under sandbox.hosts. Default: only those that you name.",
    ),
    click.option(
        "--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed for the explorer's choices. Default: 0."
    ),
    click.option(
        "--calls",
        type=click.IntRange(1),
        default=DEFAULT_BUDGET.calls,
        metavar="N",
        help=f"The budget of calls for each server. Default: {DEFAULT_BUDGET.calls}.",
    ),
    click.option(
        "--seconds",
        type=click.FloatRange(1, 86_400),
        default=DEFAULT_BUDGET.seconds,
        metavar="N",
        help=f"The budget of time for each server. Default: {DEFAULT_BUDGET.seconds}.",
    ),
)


def with_audit_options(callback: Callback) -> Callback:
    """Add the options of `audit` and `fuzz` to a command, and pass their values to it as `options`."""

    @wraps(callback)
    def wrapper(
        workspace: Path | None,
        download: bool,
        seed: int,
        calls: int,
        seconds: float,
        live_writes: bool | None,
        **kwargs: Any,
    ) -> None:
        options = AuditOptions(
            seed=seed, budget=Budget(calls, seconds), workspace=workspace, download=download, live_writes=live_writes
        )
        callback(options=options, **kwargs)

    decorated: Callback = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
