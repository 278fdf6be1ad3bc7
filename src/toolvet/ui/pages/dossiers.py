"""The Dossiers tab: what each audit found, and the buttons that approve a dossier or revoke its approval."""

from aiohttp import web

from toolvet.audit.dossier import Dossier, DossierStore
from toolvet.core.errors import UsageError
from toolvet.proxy import policy
from toolvet.report.html import ReportView
from toolvet.report.policy_text import describe_grants
from toolvet.report.publish import finalize_report
from toolvet.ui.site import SITE


async def _list_dossiers(request: web.Request) -> web.Response:
    site = request.app[SITE]
    dossiers, problems = DossierStore(site.config.data_folder).scan()
    approved = {each.dossier for each in site.state.dossier_approvals.all() if not each.revoked}
    return site.render("dossiers", dossiers=dossiers[::-1], problems=problems, approved=approved)


async def _show_dossier(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _find_dossier(request)
    approval, proposal, refusal = site.state.dossier_approvals.get(dossier.server), None, None
    try:
        proposal = policy.propose(site.config, dossier)
    except UsageError as error:
        refusal = str(error)
    return site.render(
        "dossier",
        dossier=dossier,
        view=ReportView(finalize_report(dossier.as_report(), site.config)),
        approved=approval is not None and approval.dossier == dossier.id and not approval.revoked,
        proposal=proposal,
        refusal=refusal,
        granted=describe_grants(dossier.needs, dossier.code or None),
        trace=DossierStore(site.config.data_folder).trace_path(dossier.id).relative_to(site.config.data_folder),
    )


async def _approve(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _find_dossier(request)
    site.reload()
    policy.approve(site.config, site.state, policy.propose(site.config, dossier), by=site.user_label)
    site.reload()
    site.redirect("dossier", id=dossier.id)


async def _revoke(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _find_dossier(request)
    policy.revoke(site.state, dossier.server)
    site.redirect("dossier", id=dossier.id)


def _find_dossier(request: web.Request) -> Dossier:
    dossiers, _ = DossierStore(request.app[SITE].config.data_folder).scan()
    for dossier in dossiers:
        if dossier.id == request.query.get("id"):
            return dossier
    raise UsageError("there is no such dossier.")


ROUTES = [
    web.get("/dossiers", _list_dossiers),
    web.get("/dossier", _show_dossier),
    web.post("/approve", _approve),
    web.post("/revoke", _revoke),
]
