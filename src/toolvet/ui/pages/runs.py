"""The Runs tab: runs of agent scenarios, comparisons between them, and the trials that wait for a review."""

from aiohttp import web

from toolvet.errors import UsageError
from toolvet.report.html import View
from toolvet.report.publish import publishable
from toolvet.scenario import reviews
from toolvet.scenario.comparison import compare
from toolvet.scenario.findings import report_of
from toolvet.scenario.runner import StoredRun
from toolvet.scenario.store import read_run, stored_runs
from toolvet.ui.site import SITE, form_of

_MOST_LISTED = 50


async def _list(request: web.Request) -> web.Response:
    site = request.app[SITE]
    runs = [(folder, read_run(folder)) for folder in stored_runs(site.config)[::-1][:_MOST_LISTED]]
    waiting = {run.id: sum(doubt.review is None for doubt in reviews.queue(folder, run)) for folder, run in runs}
    return site.page("runs", runs=[run for _, run in runs], waiting=waiting)


async def _show(request: web.Request) -> web.Response:
    site, stored = request.app[SITE], _run(request, "id")
    view = View(publishable(report_of(site.config, stored), site.config))
    return site.page("run", view=view, id=stored.folder.name, doubts=reviews.queue(*stored))


async def _compare(request: web.Request) -> web.Response:
    view = View(compare(_run(request, "old"), _run(request, "new")))
    return request.app[SITE].page("run", view=view, id=None, doubts=[])


async def _review(request: web.Request) -> web.Response:
    site, stored, form = request.app[SITE], _run(request, "id"), await form_of(request)
    passes = form.get("verdict") == "pass"
    reviews.record(
        *stored, request.query.get("trial", ""), "pass" if passes else "fail", form.get("note", ""), site.person
    )
    site.go("run", id=stored.folder.name)


def _run(request: web.Request, key: str) -> StoredRun:
    for folder in stored_runs(request.app[SITE].config):
        if folder.name == request.query.get(key):
            return StoredRun(folder, read_run(folder))
    raise UsageError("there is no such run.")


ROUTES = [web.get("/runs", _list), web.get("/run", _show), web.get("/compare", _compare), web.post("/review", _review)]
