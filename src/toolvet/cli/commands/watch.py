from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click
from msgspec import structs, to_builtins

from toolvet.cli import run
from toolvet.cli.options import ServerCommand, select, with_config
from toolvet.cli.output import Output, judges, print_json, progress
from toolvet.cli.serving import parse_address
from toolvet.config import Config, require_consent
from toolvet.config.watch import Watch
from toolvet.errors import UsageError
from toolvet.text import count, visible

if TYPE_CHECKING:
    from toolvet.monitor import History, Watcher


@click.command(cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option(
    "--interval",
    type=click.FloatRange(0, 86_400, min_open=True),
    metavar="SECONDS",
    help="The time between checks. Default: 60.",
)
@click.option("--once", is_flag=True, help="Check once, send any alerts that are due, and exit. For cron.")
@click.option("--no-history", is_flag=True, help="Store no history and send no alerts. For a container's health check.")
@click.option("--status", is_flag=True, help="Only show the history. No server is started.")
@click.option("--listen", metavar="HOST:PORT", help="Serve Prometheus metrics at /metrics.")
@with_config
@judges
def command(
    config: Config,
    output: Output,
    servers: Sequence[str],
    interval: float | None,
    once: bool,
    no_history: bool,
    status: bool,
    listen: str | None,
) -> None:
    """Check health, probes and drift over time, and alert on changes.

    \b
    Examples:
      toolvet watch --interval 30 --listen 127.0.0.1:9464
      toolvet watch --once
      toolvet watch --status
    """
    from toolvet.monitor import History

    if listen and (once or status):
        raise UsageError("--listen serves metrics while it watches, so it does not go with --once or --status.")
    if not once and (output.files or (output.as_json and not status)):
        raise UsageError("a report covers a single check, so the report options need --once.")
    names, address = select(config, servers), parse_address(listen) if listen else None
    with ExitStack() as stack:
        if no_history:
            config = structs.replace(config, watch=Watch(interval_s=config.watch.interval_s))
            history = History(Path(stack.enter_context(TemporaryDirectory()), "history.db"))
        else:
            history = History.of(config)
        stack.enter_context(history)
        if status:
            _show_status(history, names, output.as_json)
            return
        require_consent(config, names)
        if once:
            _check_once(config, history, names, output)
        _keep_watching(_watcher(config, history), names, interval or config.watch.interval_s, address)


def _watcher(config: Config, history: "History") -> "Watcher":
    from toolvet.monitor import Watcher
    from toolvet.report.publish import publishable

    return Watcher(config, history, publish=partial(publishable, config=config), warn=_note)


def _show_status(history: "History", names: list[str], as_json: bool) -> None:
    from toolvet.report import watch_text
    from toolvet.report.screen import Screen

    summaries = [history.summary(name) for name in names]
    if as_json:
        print_json({"format": 1, "history": summaries, "alerts": history.alerts()})
        return
    watch_text.table(Screen(), summaries)
    if waiting := history.waiting():
        _note(f"Not yet delivered: {count(len(waiting), 'alert')}.")


def _check_once(config: Config, history: "History", names: list[str], output: Output) -> None:
    from toolvet.report import watch_text

    with progress() as say:
        report = run(_watcher(config, history).once(names, say))
    report.sections["history"] = to_builtins([history.summary(name) for name in names])
    output.finish(report, config, watch_text.section)


def _keep_watching(watcher: "Watcher", names: list[str], interval_s: float, listen: tuple[str, int] | None) -> None:
    from toolvet.monitor.metrics import Metrics
    from toolvet.report.screen import Screen
    from toolvet.report.watch_text import Log

    with ExitStack() as stack:
        if listen:
            metrics = Metrics()
            watcher.listeners.append(metrics.observe)
            _note(f"Metrics are at http://{listen[0]}:{stack.enter_context(metrics.served(*listen))}/metrics")
        watcher.listeners.append(Log(Screen()))
        _note(f"Watching {count(len(names), 'server')} every {interval_s:g} s. Only changes are printed.")
        run(watcher.forever(names, interval_s))


def _note(text: str) -> None:
    click.echo(visible(text), err=True)
