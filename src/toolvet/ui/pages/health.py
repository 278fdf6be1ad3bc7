"""The Health tab: the outages, latency, objectives and alerts that `toolvet watch` has recorded."""

import asyncio
import time
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import NamedTuple

from aiohttp import web

from toolvet.config import Config
from toolvet.contract.watch.history import HealthHistory, Summary
from toolvet.contract.watch.periods import HealthPeriod, current_for_s, find_periods
from toolvet.core.text import format_period
from toolvet.report.watch_text import OBJECTIVE_LABELS
from toolvet.ui.pages.traces import find_trace_files
from toolvet.ui.site import SITE, Site
from toolvet.ui.time_axis import TimeAxis

_SPANS_S = {"hour": 3_600, "day": 86_400, "week": 7 * 86_400}
_SHORTEST_AXIS_S = 600


class ServerHistory(NamedTuple):
    """What the page shows of one server. All but `overall` covers only the chosen span."""

    overall: Summary
    recent: Summary
    axis: TimeAxis
    periods: list[HealthPeriod]
    latency: list[tuple[int, float]]
    """The median time of the checks that found the server up, for each hundredth of the axis that has any."""


async def _show_health(request: web.Request) -> web.Response:
    span = request.query.get("span", "")
    return await asyncio.to_thread(_render_health, request.app[SITE], span if span in _SPANS_S else "")


def _render_health(site: Site, span: str) -> web.Response:
    config, now = site.config, time.time()
    with HealthHistory.of(config) as history:
        servers = [_server_history(config, history, name, span, now) for name in config.servers]
        objectives = {each.id: history.objective(each.id) for each in config.watch.objectives}
        current_s = max(
            (current_for_s(history.samples(name), config.watch.interval_s) for name in config.servers), default=0
        )
        trace_keys = {path: key for key, path in find_trace_files(config).items()} if objectives else {}
        return site.render(
            "health",
            servers=servers,
            span=span,
            objectives=objectives,
            objective_labels=OBJECTIVE_LABELS,
            stale_before=now - current_s,
            trace_key=lambda path: trace_keys.get(Path(path)),
            alerts=history.alerts()[::-1],
            undelivered={alert.id for alert in history.undelivered()},
            period=format_period,
        )


def _server_history(config: Config, history: HealthHistory, name: str, span: str, now: float) -> ServerHistory:
    samples, interval_s = history.samples(name), config.watch.interval_s
    start = now - _SPANS_S[span] if span else min(samples[0].time if samples else now, now - _SHORTEST_AXIS_S)
    axis = TimeAxis(start, now)
    up = (sample for sample in samples if sample.health == "up" and sample.time >= start)
    return ServerHistory(
        overall=history.summary(name, interval_s=interval_s),
        recent=history.summary(name, start),
        axis=axis,
        periods=[period for period in find_periods(samples, interval_s) if period.end >= start],
        latency=[
            (position, median(sample.seconds for sample in group))
            for position, group in groupby(up, lambda sample: min(int(axis.position(sample.time)), 99))
        ],
    )


ROUTES = [web.get("/health", _show_health)]
