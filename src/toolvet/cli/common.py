"""Helpers for commands that need no server options: loading the configuration and the stored state, and printing."""

import sys
from collections.abc import Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from toolvet.cli.options import Callback, config_option
from toolvet.config import load_or_find
from toolvet.core.errors import UsageError


def with_state(callback: Callback) -> Callback:
    """Add `-c` to a command, and pass it the configuration as `config` and its `PolicyState` as `state`."""

    @wraps(callback)
    def wrapper(path: Path | None, **kwargs: Any) -> None:
        from toolvet.proxy.policy import PolicyState

        config = load_or_find(path)
        with PolicyState.of(config) as state:
            callback(config=config, state=state, **kwargs)

    return config_option(wrapper)


def require_terminal(advice: str) -> None:
    """Raise `UsageError`, with advice on what to do instead, unless standard input is a terminal."""
    if not sys.stdin.isatty():
        raise UsageError(f"this command asks a question, but there is no terminal. {advice}")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    from toolvet.report.screen import Screen

    if cells := [["" if cell is None else str(cell) for cell in row] for row in rows]:
        Screen().table(headers, cells, indent=0)
    else:
        click.echo(if_empty)
