"""The Dossiers tab: what each audit found, who decided about it, and the buttons that approve and revoke.

Each button carries a stamp of what its page showed. If that is no longer so, the button changes nothing.
"""

import asyncio
from typing import NamedTuple

from aiohttp import web

from toolvet.audit.dossier import Dossier, DossierStore
from toolvet.core.errors import UsageError
from toolvet.proxy import policy
from toolvet.proxy.policy.pins import locked_servers
from toolvet.proxy.policy.stale_lock import stale_lock_warning
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.sharing.status import ApprovalStatus, approval_status
from toolvet.report.html import ReportView
from toolvet.report.outline import group_by
from toolvet.report.policy_text import describe_grants
from toolvet.report.publish import finalize_report
from toolvet.ui.display import format_moment
from toolvet.ui.dossier_preview import decision_stamp, preview_approval, rules_in_effect
from toolvet.ui.site import SITE, VISIT, Site


class ServerDecision(NamedTuple):
    """The approval or revocation that is in force for one server."""

    approval: DossierApproval | None
    status: ApprovalStatus
    stamp: str


async def _list_dossiers(request: web.Request) -> web.Response:
    site = request.app[SITE]
    dossiers = _scan(site)
    by_server = group_by(dossiers[::-1], lambda dossier: dossier.server)
    decided = [name for name in site.config.servers if _describe_decision(site, name).status.state != "unapproved"]
    return site.render(
        "dossiers",
        servers={name: by_server.get(name, []) for name in sorted({*by_server, *decided})},
        decision_of=lambda server: _describe_decision(site, server),
        results_of=lambda dossier: finalize_report(dossier.as_report(), site.config).results,
    )


async def _show_dossier(request: web.Request) -> web.Response:
    site, dossier = request.app[SITE], _find_dossier(request)
    config, server, decision = site.config, dossier.server, _describe_decision(site, dossier.server)
    approval, trace = decision.approval, DossierStore(config.data_folder).trace_path(dossier.id)
    is_approved = approval is not None and approval.digest == dossier.digest and not approval.revoked
    preview, refusal = None, None
    try:
        preview = preview_approval(config, dossier, approval)
    except UsageError as error:
        refusal = str(error)
    if not is_approved:
        with site.skip_damaged("The lock"):
            locked_servers(config)
    siblings = [each for each in _scan(site) if each.server == server]
    return site.render(
        "dossier",
        dossier=dossier,
        view=await asyncio.to_thread(ReportView, finalize_report(dossier.as_report(trace), config)),
        decision=decision,
        is_approved=is_approved,
        preview=preview,
        refusal=refusal,
        siblings={each.id: each for each in siblings},
        newer=next((each for each in siblings[-1:] if each.id != dossier.id), None),
        lock_warning=approval and is_approved and stale_lock_warning(config, approval),
        policy=config.policy,
        is_unconfined=config.policy is not None and server in config.policy.unconfined,
        rules_in_effect=rules_in_effect,
        describe_grants=describe_grants,
        trace=trace.relative_to(config.data_folder),
    )


async def _approve(request: web.Request) -> web.Response:
    site = request.app[SITE]
    site.reload()
    dossier = _find_dossier(request)
    preview = preview_approval(site.config, dossier, _current_approval(site, dossier.server))
    if preview.stamp != request.query.get("seen"):
        raise UsageError(
            "nothing was approved, because the configuration or the decision about this server has changed since "
            "you opened the page. It now shows how things stand."
        )
    policy.approve(site.config, site.state, preview.proposal, by=site.user_label)
    notice = f'You have approved "{dossier.server}".{_holds_for_you_alone(site, dossier.server, "approve")}'
    site.redirect("dossier", id=dossier.id, notice=notice)


async def _revoke(request: web.Request) -> web.Response:
    site, server = request.app[SITE], request.query.get("server", "")
    with site.state.storage.invalidating_transaction():
        approval = _current_approval(site, server)
        if approval and decision_stamp(approval) != request.query.get("seen"):
            status = approval_status(site.config, site.state, server)
            who = f" by {status.by}" * bool(status.by) + (f" at {format_moment(status.at)}" if status.at else "")
            raise UsageError(
                f"nothing was revoked, because this page was out of date: dossier {approval.dossier} "
                f"has since been {status.state}{who}."
            )
        policy.revoke(site.state, server, by=site.user_label)
    notice = f'You have revoked the approval of "{server}".{_holds_for_you_alone(site, server, "revoke")}'
    dossier = request.query.get("id")
    site.redirect("dossier" if dossier else "dossiers", id=dossier, notice=notice)


def _holds_for_you_alone(site: Site, server: str, command: str) -> str:
    is_shared = site.config.signed_approval_path(server).exists()
    return f" That holds for you alone. For your team, use `toolvet dossier {command} --sign`." * is_shared


def _current_approval(site: Site, server: str) -> DossierApproval | None:
    approvals = site.state.dossier_approvals
    return None if approvals.why_refused(server) else approvals.get(server)  # Asking why also follows signed files.


def _describe_decision(site: Site, server: str) -> ServerDecision:
    approval = _current_approval(site, server)
    return ServerDecision(approval, approval_status(site.config, site.state, server), decision_stamp(approval))


def _scan(site: Site) -> list[Dossier]:
    dossiers, problems = DossierStore(site.config.data_folder).scan()
    VISIT.get().damaged += problems
    return dossiers


def _find_dossier(request: web.Request) -> Dossier:
    return DossierStore(request.app[SITE].config.data_folder).find(request.query.get("id", ""))


ROUTES = [
    web.get("/dossiers", _list_dossiers),
    web.get("/dossier", _show_dossier),
    web.post("/approve", _approve),
    web.post("/revoke", _revoke),
]
