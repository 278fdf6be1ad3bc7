"""The Approvals tab: held calls, grants that can be taken back, tasks that wait for a person, and the stop switch."""

from functools import partial

from aiohttp import web

from toolvet.core.errors import UsageError
from toolvet.proxy.policy import HandOver, build_hand_over, resume_task
from toolvet.proxy.policy.approvers import Answerer, why_cannot_grant
from toolvet.proxy.policy.state.approvals import ApprovalRequest
from toolvet.report.policy_text import explain_giving_up
from toolvet.ui.site import SITE, Site
from toolvet.ui.submissions import read_form

_MAX_EARLIER = 20


async def _list_approvals(request: web.Request) -> web.Response:
    site = request.app[SITE]
    state, approvals = site.state, site.state.approvals.all()
    return site.render(
        "approvals",
        pending=[each for each in approvals if each.state == "pending"],
        explain_giving_up=explain_giving_up,
        granted=[each for each in approvals if each.state == "granted"],
        earlier=[each for each in reversed(approvals) if each.state not in ("pending", "granted")][:_MAX_EARLIER],
        tasks=_find_stopped_tasks(site),
        why_cannot_grant=partial(why_cannot_grant, answerer=Answerer.local()),
        unknown_writes=_list_unknown_writes,
        suspensions=[each for each in state.suspensions.all() if each.scope != "task"],
        servers=list(site.config.servers),
        has_policy=site.config.policy is not None,
    )


def _find_stopped_tasks(site: Site) -> list[HandOver]:
    """Building a hand-over is what notices a write whose proxy has ended, so each task with an open write gets one."""
    state, stopped = site.state, []
    suspended = {each.name for each in state.suspensions.all() if each.scope == "task"}
    for task in state.tasks.all():
        if not task.closed and state.tasks.needs_a_person(task.id):
            with site.skip_damaged(f"Task {task.id}"):
                hand_over = build_hand_over(state, task.id)
                if task.id in suspended or state.tasks.get(task.id).safe_mode:
                    stopped.append(hand_over)
    return stopped


def _list_unknown_writes(task: HandOver) -> str:
    return ",".join(str(write.id) for write in task.unknown if write.state == "unknown") or "none"


async def _grant(request: web.Request) -> web.Response:
    site, approval_id = request.app[SITE], request.query.get("id", "")
    approval = site.state.approvals.grant(approval_id, site.user_label, for_task="for_task" in request.query)
    reach = "for the rest of its task" if approval.for_task else "once"
    note = f" {explain_giving_up(approval)}" if approval.gave_up else ""
    site.redirect("approvals", notice=f"Granted {_describe(approval)} {reach}.{note}")


async def _refuse(request: web.Request) -> web.Response:
    site = request.app[SITE]
    approval = site.state.approvals.refuse(request.query.get("id", ""), site.user_label)
    site.redirect("approvals", notice=f"Refused {_describe(approval)}.")


def _describe(approval: ApprovalRequest) -> str:
    return f"{approval.server}/{approval.tool} (request {approval.id})"


async def _suspend(request: web.Request) -> web.Response:
    site, form = request.app[SITE], await read_form(request)
    if site.config.policy is None:
        raise UsageError("this configuration has no `policy`, so its proxies only relay and would not stop.")
    if server := form.get("server", ""):
        site.config.server(server)
    site.state.suspensions.suspend("server" if server else "everything", server, form.get("reason", ""))
    site.redirect("approvals")


async def _resume(request: web.Request) -> web.Response:
    site, scope, name = request.app[SITE], request.query.get("scope"), request.query.get("name", "")
    if scope != "task":
        site.state.suspensions.resume("server" if scope == "server" else "everything", name)
        site.redirect("approvals", notice=f"Resumed {name or 'everything'}.")
    with site.state.storage.lock:
        # Resuming marks the unknown writes as reviewed, which is true only of those that the person has seen.
        if request.query.get("seen") not in (None, _list_unknown_writes(build_hand_over(site.state, name))):
            raise UsageError("the task's writes have changed since you saw them, so it was not resumed. Look again.")
        resume_task(site.state, name, fresh_budget="fresh" in request.query)
    site.redirect("approvals", notice=f"Resumed task {name}.")


ROUTES = [
    web.get("/approvals", _list_approvals),
    web.post("/grant", _grant),
    web.post("/refuse", _refuse),
    web.post("/suspend", _suspend),
    web.post("/resume", _resume),
]
