"""The Servers tab: which servers work, and each tool's declaration beside what the audit observed."""

from typing import NamedTuple

from aiohttp import web

from toolvet.audit.dossier import Dossier, DossierStore
from toolvet.config.target import format_server
from toolvet.config.tracing import build_masker
from toolvet.contract.lock import LockedServer
from toolvet.proxy.policy.pins import locked_servers
from toolvet.proxy.sharing.status import approval_status
from toolvet.report.outline import mark_of
from toolvet.servers.inventory import Inventory
from toolvet.ui import form_values, forms
from toolvet.ui.connections import ServerConnection
from toolvet.ui.offers import Offer, list_offers
from toolvet.ui.site import SITE, VISIT, Site


class ServerOverview(NamedTuple):
    """What is known about one server, from its connection and from the stored evidence."""

    name: str
    command_or_url: str
    connection: ServerConnection | None
    entry_changed: bool
    dossier: Dossier | None
    locked: LockedServer | None
    is_lock_damaged: bool
    offers: dict[str, Offer]
    """From the connection or, without one, from the latest dossier or the lock."""


async def _list_servers(request: web.Request) -> web.Response:
    site = request.app[SITE]
    servers = await _gather_overviews(site, list(site.config.servers))
    approvals = {}
    for server in servers:
        with site.skip_damaged(f"The approval of {server.name}"):
            approvals[server.name] = approval_status(site.config, site.state, server.name)
    return site.render(
        "servers", servers=servers, approvals=approvals, skipped=site.config.skipped, folder=site.config.folder
    )


async def _show_server(request: web.Request) -> web.Response:
    site, query = request.app[SITE], request.query
    [server] = await _gather_overviews(site, [query.get("name", "")])
    call = site.connections.calls.get(query.get("call", ""))
    masker, offers = build_masker(site.config), server.offers
    if call and call.name not in offers:
        offers = offers | {call.name: call.offer.masked(masker)}
    chosen = query.get("tool") or next(iter(offers), "")
    dossier = server.dossier
    return site.render(
        "server",
        server=server,
        offers=offers,
        chosen=chosen,
        call=call,
        is_probe=call and call.is_probe(site.config),
        sent=call and masker.without_secrets(call.arguments),
        observed={observation.tool: observation for observation in dossier.observed} if dossier else {},
        findings=[(mark_of(result), result) for result in dossier.findings] if dossier else [],
        build_fields=forms.build_fields,
        form_values=form_values,
    )


async def _gather_overviews(site: Site, names: list[str]) -> list[ServerOverview]:
    await site.connections.close_outdated(site.config)
    dossiers, problems = DossierStore(site.config.data_folder).scan()
    latest, lock = {dossier.server: dossier for dossier in dossiers}, None
    VISIT.get().damaged += problems
    with site.skip_damaged("The lock"):
        lock = locked_servers(site.config)
    return [_build_overview(site, name, latest.get(name), lock) for name in names]


def _build_overview(
    site: Site, name: str, dossier: Dossier | None, lock: dict[str, LockedServer] | None
) -> ServerOverview:
    locked = lock.get(name) if lock else None
    entry, connection = site.config.server(name), site.connections.get(name)
    if connection and connection.listed:
        masker, inventory = connection.trace.masker, connection.listed.inventory
    else:
        stored = dossier.inventory.get("tools", []) if dossier else list(((locked and locked.tools) or {}).values())
        masker, inventory = build_masker(site.config), Inventory(tools=stored)
    offers = {masker.text(key): offer.masked(masker) for key, offer in list_offers(inventory).items()}
    return ServerOverview(
        name, format_server(entry), connection, name in site.connections.outdated, dossier, locked, lock is None, offers
    )


ROUTES = [web.get("/", _list_servers), web.get("/server", _show_server)]
