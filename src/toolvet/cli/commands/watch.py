from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click
from msgspec import structs

from toolvet.cli import run_async
from toolvet.cli.options import ServerCommand, select_servers, with_config
from toolvet.cli.output import ReportOutput, print_json, progress_line, with_report_output
from toolvet.cli.serving import parse_address
from toolvet.config import Config, require_consent
from toolvet.config.watch import WatchSettings
from toolvet.core.errors import UsageError
from toolvet.core.text import count, visible

if TYPE_CHECKING:
    from toolvet.contract.watch import HealthHistory, HealthWatcher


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
@with_report_output
def command(
    config: Config,
    output: ReportOutput,
    servers: Sequence[str],
    interval: float | None,
    once: bool,
    no_history: bool,
    status: bool,
    listen: str | None,
) -> None:
    """Check health, probes, drift and objectives over time, and alert on changes.

    \b
    Examples:
      toolvet watch --interval 30 --listen 127.0.0.1:9464
      toolvet watch --once
      toolvet watch --status
    """
    from toolvet.contract.watch import HealthHistory

    if listen and (once or status):
        raise UsageError("--listen serves metrics while it watches, so it does not go with --once or --status.")
    if not once and (output.files or (output.as_json and not status)):
        raise UsageError("a report covers a single check, so the report options need --once.")
    names, address = select_servers(config, servers), parse_address(listen) if listen else None
    with ExitStack() as stack:
        if no_history:
            config = structs.replace(config, watch=WatchSettings(interval_s=config.watch.interval_s))
            history = HealthHistory(Path(stack.enter_context(TemporaryDirectory()), "history.db"))
        else:
            history = HealthHistory.of(config)
        stack.enter_context(history)
        if status:
            _show_status(config, history, names, output.as_json)
            return
        require_consent(config, names)
        if once:
            _check_once(config, history, names, output)
        _watch_forever(_build_watcher(config, history), names, interval or config.watch.interval_s, address)


def _build_watcher(config: Config, history: "HealthHistory") -> "HealthWatcher":
    from toolvet.contract.watch import HealthWatcher
    from toolvet.report.publish import finalize_report

    measure = None
    if config.watch.objectives:
        from toolvet.scenario.live import ObjectiveMeter

        measure = ObjectiveMeter(config)
    publish = partial(finalize_report, config=config)
    return HealthWatcher(config, history, publish=publish, warn=_print_note, measure=measure)


def _show_status(config: Config, history: "HealthHistory", names: list[str], as_json: bool) -> None:
    from toolvet.report import watch_text
    from toolvet.report.screen import Screen

    summaries = [history.summary(name, interval_s=config.watch.interval_s) for name in names]
    objectives = [status for each in config.watch.objectives if (status := history.objective(each.id))]
    if as_json:
        print_json({"format": 1, "history": summaries, "objectives": objectives, "alerts": history.alerts()})
        return
    watch_text.print_history_table(screen := Screen(), summaries)
    watch_text.print_objectives(screen, objectives)
    if undelivered := history.undelivered():
        _print_note(f"Not yet delivered: {count(len(undelivered), 'alert')}.")


def _check_once(config: Config, history: "HealthHistory", names: list[str], output: ReportOutput) -> None:
    from toolvet.report import watch_text

    with progress_line() as show_progress:
        report = run_async(_build_watcher(config, history).check_once(names, show_progress))
    output.write_and_exit(report, config, watch_text.print_history_section)


def _watch_forever(
    watcher: "HealthWatcher", names: list[str], interval_s: float, listen: tuple[str, int] | None
) -> None:
    from toolvet.contract.watch.metrics import WatchMetrics
    from toolvet.report.screen import Screen
    from toolvet.report.watch_text import WatchLog

    with ExitStack() as stack:
        if listen:
            metrics = WatchMetrics()
            watcher.listeners.append(metrics.observe)
            watcher.objective_listeners.append(metrics.observe_objective)
            _print_note(f"Metrics are at http://{listen[0]}:{stack.enter_context(metrics.serve(*listen))}/metrics")
        watcher.listeners.append(log := WatchLog(Screen()))
        watcher.objective_listeners.append(log.print_objective)
        _print_note(f"Watching {count(len(names), 'server')} every {interval_s:g} s. Only changes are printed.")
        run_async(watcher.check_forever(names, interval_s))


def _print_note(text: str) -> None:
    click.echo(visible(text), err=True)
