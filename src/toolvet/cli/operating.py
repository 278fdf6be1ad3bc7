"""Helpers for commands that need no server options: loading the configuration and the stored state, and printing."""

import sys
from collections.abc import Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from toolvet import config as configuration
from toolvet.cli.options import Callback
from toolvet.errors import UsageError

config_option = click.option(
    "-c", "--config", "path", type=Path, metavar="FILE", help="The configuration. Default: ./toolvet.yaml."
)


def load(path: Path | None) -> configuration.Config:
    return configuration.load(path) if path else configuration.find(Path.cwd())


def with_state(callback: Callback) -> Callback:
    """Add `-c` to a command, and pass it the configuration as `config` and its `StoredState` as `state`."""

    @wraps(callback)
    def with_opened(path: Path | None, **others: Any) -> None:
        from toolvet.policy import State

        config = load(path)
        with State.of(config) as state:
            callback(config=config, state=state, **others)

    return config_option(with_opened)


def require_terminal(instead: str) -> None:
    """Raise `UsageError`, with advice on what to do instead, unless standard input is a terminal."""
    if not sys.stdin.isatty():
        raise UsageError(f"this command asks a question, but there is no terminal. {instead}")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    from toolvet.report.screen import Screen

    if cells := [["" if cell is None else str(cell) for cell in row] for row in rows]:
        Screen().table(headers, cells, indent=0)
    else:
        click.echo(if_empty)
