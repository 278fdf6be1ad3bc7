"""The Runs tab: runs of agent scenarios, comparisons between them, and the trials that wait for a review."""

from aiohttp import web

from toolvet.core.errors import UsageError
from toolvet.report.html import ReportView
from toolvet.report.publish import finalize_report
from toolvet.scenario import reviews
from toolvet.scenario.comparison import compare
from toolvet.scenario.findings import build_run_report
from toolvet.scenario.store import StoredRun, list_runs, read_run
from toolvet.ui.site import SITE, read_form

_MAX_LISTED = 50


async def _list_runs(request: web.Request) -> web.Response:
    site = request.app[SITE]
    runs = [(folder, read_run(folder)) for folder in list_runs(site.config)[::-1][:_MAX_LISTED]]
    waiting = {run.id: sum(item.review is None for item in reviews.review_queue(folder, run)) for folder, run in runs}
    return site.render("runs", runs=[run for _, run in runs], waiting=waiting)


async def _show_run(request: web.Request) -> web.Response:
    site, stored = request.app[SITE], _find_run(request, "id")
    view = ReportView(finalize_report(build_run_report(site.config, stored), site.config), stored.run.fail_on)
    return site.render("run", view=view, id=stored.folder.name, review_queue=reviews.review_queue(*stored))


async def _compare_runs(request: web.Request) -> web.Response:
    view = ReportView(compare(_find_run(request, "old"), _find_run(request, "new")))
    return request.app[SITE].render("run", view=view, id=None, review_queue=[])


async def _record_review(request: web.Request) -> web.Response:
    site, stored, form = request.app[SITE], _find_run(request, "id"), await read_form(request)
    passes = form.get("verdict") == "pass"
    reviews.add_review(
        *stored, request.query.get("trial", ""), "pass" if passes else "fail", form.get("note", ""), site.user_label
    )
    site.redirect("run", id=stored.folder.name)


def _find_run(request: web.Request, key: str) -> StoredRun:
    for folder in list_runs(request.app[SITE].config):
        if folder.name == request.query.get(key):
            return StoredRun(folder, read_run(folder))
    raise UsageError("there is no such run.")


ROUTES = [
    web.get("/runs", _list_runs),
    web.get("/run", _show_run),
    web.get("/compare", _compare_runs),
    web.post("/review", _record_review),
]
