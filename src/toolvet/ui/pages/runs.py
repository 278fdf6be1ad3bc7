"""The Runs tab: runs of agent scenarios, comparisons between them, and the trials that wait for a review.

A run can hold very many trials, so it is read in a thread, and held calls can be answered meanwhile.
"""

import asyncio
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from msgspec import structs

from toolvet.core.errors import UsageError
from toolvet.core.results import verdict_of
from toolvet.core.text import one_line
from toolvet.report.html import ReportView
from toolvet.report.html.trials import TrialsView
from toolvet.report.outline import MARKS, Mark
from toolvet.report.publish import finalize_report
from toolvet.report.scenario_verdicts import mark_for_verdict, scenario_marks
from toolvet.scenario import reviews
from toolvet.scenario.comparison import compare
from toolvet.scenario.findings import build_run_report
from toolvet.scenario.model import ScenarioRun
from toolvet.scenario.store import StoredRun, is_in_progress, list_runs, read_run
from toolvet.ui.site import SITE, Site
from toolvet.ui.submissions import read_form

_RUNS_ON_A_PAGE = 20
_REVIEWS_ON_A_PAGE = 25


class RunRow(NamedTuple):
    """What the list shows of one run."""

    id: str
    run: ScenarioRun
    mark: Mark
    scenarios: dict[str, Mark]
    """The verdict on each scenario, the most severe first."""
    is_running: bool
    review_queue: list[reviews.ReviewItem]


async def _list_runs(request: web.Request) -> web.Response:
    site, before = request.app[SITE], request.query.get("before")
    newest_first = list_runs(site.config)[::-1]
    ids = [folder.name for folder in newest_first]
    folders = [folder for folder in newest_first if before is None or folder.name < before]
    shown = folders[:_RUNS_ON_A_PAGE]
    rows = await asyncio.to_thread(_read_rows, site, shown)
    older = shown[-1].name if len(folders) > len(shown) else None
    previous = dict(pairwise(ids))
    return site.render("runs", rows=rows, ids=ids, previous=previous, older=older, is_first_page=before is None)


def _read_rows(site: Site, folders: list[Path]) -> list[RunRow]:
    rows = []
    for folder in folders:
        with site.skip_damaged(f"Run {folder.name}"):
            rows.append(_build_row(site, StoredRun(folder, read_run(folder))))
    return rows


def _build_row(site: Site, stored: StoredRun) -> RunRow:
    run = stored.run
    report = finalize_report(structs.replace(build_run_report(site.config, stored), trials=[]), site.config)
    mark = mark_for_verdict(verdict_of(report.results, report.incomplete, run.fail_on), report.results)
    order = [each.key for each in MARKS]
    scenarios = sorted(scenario_marks(report, run.fail_on).items(), key=lambda pair: order.index(pair[1].key))
    is_running = len(run.trials) < run.planned and is_in_progress(stored.folder)
    return RunRow(stored.folder.name, run, mark, dict(scenarios), is_running, _read_review_queue(site, stored))


def _read_review_queue(site: Site, stored: StoredRun) -> list[reviews.ReviewItem]:
    with site.skip_damaged(f"The reviews of run {stored.folder.name}"):
        return reviews.review_queue(*stored)
    return []


def _show_run(request: web.Request) -> web.Response:
    site, stored = request.app[SITE], _find_run(request, "id")
    view = ReportView(finalize_report(build_run_report(site.config, stored), site.config), stored.run.fail_on)
    queue = []
    with site.skip_damaged("The reviews"):
        queue = reviews.review_queue(*stored)
    return site.render("run", view=view, id=stored.folder.name, review_queue=queue)


def _compare_runs(request: web.Request) -> web.Response:
    site, old, new = request.app[SITE], _find_run(request, "old"), _find_run(request, "new")
    if old.folder == new.folder:
        raise UsageError("both runs are the same one. Go back, and choose two.")
    view = ReportView(finalize_report(compare(old, new), site.config))
    return site.render("comparison", view=view, old=old.folder.name, new=new.folder.name)


def _show_reviews(request: web.Request) -> web.Response:
    stored = _find_run(request, "id")
    queue = reviews.review_queue(*stored)
    start = next((index for index, item in enumerate(queue) if item.trial == request.query.get("trial")), 0)
    start -= start % _REVIEWS_ON_A_PAGE
    shown, rest = queue[start : start + _REVIEWS_ON_A_PAGE], queue[start + _REVIEWS_ON_A_PAGE :]
    return request.app[SITE].render(
        "reviews",
        id=stored.folder.name,
        queue=queue,
        shown=shown,
        next_trial=rest[0].trial if rest else None,
        previous_trial=queue[start - 1].trial if start else None,
        trials=TrialsView("trial", stored.header, stored.run.trials, {item.trial for item in shown}),
        tasks={summary.name: summary.task for summary in stored.run.scenarios},
    )


async def _record_review(request: web.Request) -> web.Response:
    site, stored, form = request.app[SITE], _find_run(request, "id"), await read_form(request)
    trial, verdict = request.query.get("trial", ""), form.get("verdict")
    if verdict not in ("pass", "fail"):
        raise UsageError("nothing was decided. Press Pass or Fail.")
    reviews.add_review(*stored, trial, "pass" if verdict == "pass" else "fail", form.get("note", ""), site.user_label)
    site.redirect("reviews", id=stored.folder.name, trial=trial, notice=f'Your review of {trial} is "{verdict}".')


def _find_run(request: web.Request, key: str) -> StoredRun:
    wanted = request.query.get(key, "")
    for folder in list_runs(request.app[SITE].config):
        if folder.name == wanted:
            return StoredRun(folder, read_run(folder))
    raise UsageError(f'there is no run "{one_line(wanted)}". It may have been pruned. The Runs tab lists the others.')


ROUTES = [
    web.get("/runs", _list_runs),
    web.get("/run", lambda request: asyncio.to_thread(_show_run, request)),
    web.get("/compare", lambda request: asyncio.to_thread(_compare_runs, request)),
    web.get("/reviews", lambda request: asyncio.to_thread(_show_reviews, request)),
    web.post("/review", _record_review),
]
