"""The Approvals tab: held calls, tasks that wait for a person, and the stop switch."""

from aiohttp import web

from toolvet.core.errors import UsageError
from toolvet.proxy.policy import build_hand_over, resume_task
from toolvet.ui.site import SITE, read_form

_MAX_ANSWERED = 20


async def _list_approvals(request: web.Request) -> web.Response:
    site = request.app[SITE]
    state, approvals = site.state, site.state.approvals.all()
    suspended = {each.name for each in state.suspensions.all() if each.scope == "task"}
    return site.render(
        "approvals",
        pending=[each for each in approvals if each.state == "pending"],
        answered=[each for each in reversed(approvals) if each.state != "pending"][:_MAX_ANSWERED],
        tasks=[
            build_hand_over(state, task.id)
            for task in state.tasks.all()
            if not task.closed and (task.safe_mode or task.id in suspended)
        ],
        suspensions=state.suspensions.all(),
        servers=list(site.config.servers),
        has_policy=site.config.policy is not None,
    )


async def _answer_approval(request: web.Request) -> web.Response:
    site = request.app[SITE]
    answer = site.state.approvals.grant if request.match_info["answer"] == "grant" else site.state.approvals.refuse
    answer(request.query.get("id", ""), site.user_label)
    site.redirect("approvals")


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
    if scope == "task":
        resume_task(site.state, name, fresh_budget="fresh" in request.query)
    else:
        site.state.suspensions.resume("server" if scope == "server" else "everything", name)
    site.redirect("approvals")


ROUTES = [
    web.get("/approvals", _list_approvals),
    web.post("/{answer:grant|refuse}", _answer_approval),
    web.post("/suspend", _suspend),
    web.post("/resume", _resume),
]
