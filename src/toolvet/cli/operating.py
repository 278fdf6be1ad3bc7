"""What the commands that operate a policy share: its configuration, its state, and the person at the terminal."""

import sys
from collections.abc import Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from toolvet import config as configuration
from toolvet.cli.options import Callback
from toolvet.errors import UsageError

config_option = click.option("-c", "--config", "path", type=Path, metavar="FILE", help="Default: ./toolvet.yaml.")


def load(path: Path | None) -> configuration.Config:
    return configuration.load(path) if path else configuration.find(Path.cwd())


def with_state(callback: Callback) -> Callback:
    """Adds `-c`, and passes that configuration as `config` and its state as `state`."""

    @wraps(callback)
    def with_opened(path: Path | None, **others: Any) -> None:
        from toolvet.policy import State

        config = load(path)
        with State.of(config) as state:
            callback(config=config, state=state, **others)

    return config_option(with_opened)


def require_terminal(instead: str) -> None:
    if not sys.stdin.isatty():
        raise UsageError(f"there is no terminal to ask on. {instead}")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    from toolvet.report.screen import Screen

    if cells := [["" if cell is None else str(cell) for cell in row] for row in rows]:
        Screen().table(headers, cells, indent=0)
    else:
        click.echo(if_empty)
