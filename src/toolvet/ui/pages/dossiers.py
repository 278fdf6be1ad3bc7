"""The Dossiers tab: what each audit found, and the buttons that approve a dossier or revoke its approval."""

from aiohttp import web

from toolvet import policy
from toolvet.dossier import Dossier, Dossiers
from toolvet.errors import UsageError
from toolvet.report.html import View
from toolvet.report.policy_text import granted
from toolvet.report.publish import publishable
from toolvet.ui.site import SITE


async def _list(request: web.Request) -> web.Response:
    site = request.app[SITE]
    dossiers, problems = Dossiers(site.config.data_folder).scan()
    approved = {each.dossier for each in site.state.endorsements.all() if not each.revoked}
    return site.page("dossiers", dossiers=dossiers[::-1], problems=problems, approved=approved)


async def _show(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _dossier(request)
    approval, proposal, obstacle = site.state.endorsements.get(dossier.server), None, None
    try:
        proposal = policy.propose(site.config, dossier)
    except UsageError as error:
        obstacle = str(error)
    return site.page(
        "dossier",
        dossier=dossier,
        view=View(publishable(dossier.as_report(), site.config)),
        approved=approval is not None and approval.dossier == dossier.id and not approval.revoked,
        proposal=proposal,
        obstacle=obstacle,
        granted=granted(dossier.needs),
        trace=Dossiers(site.config.data_folder).trace_path(dossier.id).relative_to(site.config.data_folder),
    )


async def _approve(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _dossier(request)
    site.reload()
    policy.approve(site.config, site.state, policy.propose(site.config, dossier), by=site.person)
    site.reload()
    site.go("dossier", id=dossier.id)


async def _revoke(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _dossier(request)
    policy.revoke(site.state, dossier.server)
    site.go("dossier", id=dossier.id)


def _dossier(request: web.Request) -> Dossier:
    dossiers, _ = Dossiers(request.app[SITE].config.data_folder).scan()
    for dossier in dossiers:
        if dossier.id == request.query.get("id"):
            return dossier
    raise UsageError("there is no such dossier.")


ROUTES = [
    web.get("/dossiers", _list),
    web.get("/dossier", _show),
    web.post("/approve", _approve),
    web.post("/revoke", _revoke),
]
