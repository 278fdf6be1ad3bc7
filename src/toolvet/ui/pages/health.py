"""The Health tab: the availability, latency and alerts that `toolvet watch` has recorded."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median

from aiohttp import web

from toolvet.contract.watch.alerts import Sample
from toolvet.contract.watch.history import HealthHistory
from toolvet.report.html.charts import ChartPoint
from toolvet.ui.site import SITE

_CHART_POINTS = 24
_MAX_ALERTS = 20


async def _show_health(request: web.Request) -> web.Response:
    site = request.app[SITE]
    with HealthHistory.of(site.config) as history:
        servers = [(history.summary(name), *_chart_points(history.samples(name))) for name in site.config.servers]
        return site.render("health", servers=servers, alerts=history.alerts()[::-1][:_MAX_ALERTS])


def _chart_points(samples: Sequence[Sample]) -> tuple[list[ChartPoint], list[ChartPoint]]:
    """Return the points of the availability and median latency charts. Each point covers an equal number of checks."""
    size, availability, latency = -(-len(samples) // _CHART_POINTS) or 1, [], []
    spans_days = bool(samples) and samples[-1].time - samples[0].time > 2 * 86_400
    for bucket in (samples[start : start + size] for start in range(0, len(samples), size)):
        label = datetime.fromtimestamp(bucket[0].time).strftime("%m-%d" if spans_days else "%H:%M")
        up = [sample.seconds for sample in bucket if sample.health == "up"]
        if conclusive := len(up) + sum(sample.health == "down" for sample in bucket):
            availability.append(ChartPoint(label, len(up) / conclusive))
        if up:
            latency.append(ChartPoint(label, 1000 * median(up)))
    return availability, latency


ROUTES = [web.get("/health", _show_health)]
