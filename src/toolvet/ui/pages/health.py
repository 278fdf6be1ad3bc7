"""The Health tab: the availability, latency and alerts that `toolvet watch` has recorded."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median

from aiohttp import web

from toolvet.monitor.alerts import Sample
from toolvet.monitor.history import History
from toolvet.report.html.charts import Point
from toolvet.ui.site import SITE

_POINTS = 24
_ALERTS_SHOWN = 20


async def _show(request: web.Request) -> web.Response:
    site = request.app[SITE]
    with History.of(site.config) as history:
        servers = [(history.summary(name), *_curves(history.samples(name))) for name in site.config.servers]
        return site.page("health", servers=servers, alerts=history.alerts()[::-1][:_ALERTS_SHOWN])


def _curves(samples: Sequence[Sample]) -> tuple[list[Point], list[Point]]:
    """Return the points of the availability and median latency charts. Each point covers an equal number of checks."""
    size, availability, latency = -(-len(samples) // _POINTS) or 1, [], []
    spans_days = bool(samples) and samples[-1].time - samples[0].time > 2 * 86_400
    for share in (samples[at : at + size] for at in range(0, len(samples), size)):
        label = datetime.fromtimestamp(share[0].time).strftime("%m-%d" if spans_days else "%H:%M")
        up = [sample.seconds for sample in share if sample.health == "up"]
        if told := len(up) + sum(sample.health == "down" for sample in share):
            availability.append(Point(label, len(up) / told))
        if up:
            latency.append(Point(label, 1000 * median(up)))
    return availability, latency


ROUTES = [web.get("/health", _show)]
