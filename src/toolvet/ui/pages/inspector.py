"""The Servers tab: each tool's declaration beside what the audit observed, and a form to call the tool."""

import json
from typing import Any

from aiohttp import web
from msgspec import to_builtins

from toolvet.audit.dossier import DossierStore
from toolvet.audit.script import make_portable
from toolvet.config.editing import add_probe
from toolvet.config.target import format_server
from toolvet.config.tracing import build_masker
from toolvet.core.errors import UsageError
from toolvet.core.wire import Json, Outcome, Replied
from toolvet.proxy.policy.pins import locked_servers, named_declarations
from toolvet.report.outline import mark_of
from toolvet.ui import forms
from toolvet.ui.connections import InspectorSession
from toolvet.ui.site import SITE, Site, read_form


async def _list_servers(request: web.Request) -> web.Response:
    site = request.app[SITE]
    dossiers, locked = DossierStore(site.config.data_folder), locked_servers(site.config)
    rows = [
        {
            "name": name,
            "command_or_url": format_server(server),
            "locked": name in locked,
            "dossier": dossiers.latest(name),
        }
        | {"approval": site.state.dossier_approvals.get(name), "connected": site.connections.get(name) is not None}
        for name, server in site.config.servers.items()
    ]
    return site.render("servers", rows=rows, folder=site.config.folder)


async def _show_server(request: web.Request) -> web.Response:
    return _render_server(
        request.app[SITE], request.query.get("name", ""), request.query.get("tool"), saved="saved" in request.query
    )


def _render_server(site: Site, name: str, tool: str | None, **overrides: Any) -> web.Response:
    """Render a server's page. Without a connection, the declarations come from the latest dossier or from the lock."""
    command_or_url, connection = format_server(site.config.server(name)), site.connections.get(name)
    dossier, locked = DossierStore(site.config.data_folder).latest(name), locked_servers(site.config).get(name)
    stored = dossier.inventory.get("tools", []) if dossier else list((locked.tools or {}).values()) if locked else []
    masker = build_masker(site.config)
    tools = dict(named_declarations(masker.without_secrets(connection.inventory.tools if connection else stored)))
    chosen = tool if tool in tools else next(iter(tools), "")
    findings = [(mark_of(result), result) for result in dossier.findings] if dossier else []
    values: Json = {
        "name": name,
        "command_or_url": command_or_url,
        "connection": connection,
        "dossier": dossier,
        "tools": tools,
        "chosen": chosen,
        "fields": forms.build_fields(tools.get(chosen, {})),
        "observed": {observation.tool: observation for observation in dossier.observed} if dossier else {},
        "findings": findings,
        "inventory": masker.without_secrets(to_builtins(connection.inventory)) if connection else None,
    }
    values |= {"reply": None, "form": {}, "arguments": None, "saved": False}
    return site.render("server", **values | overrides)


async def _connect(request: web.Request) -> web.Response:
    site, name = request.app[SITE], request.query.get("name", "")
    await (site.connections.close(name) if "close" in request.query else site.connections.open(site.config, name))
    site.redirect("server", name=name, tool=request.query.get("tool"))


async def _call_tool(request: web.Request) -> web.Response:
    site, name, tool = request.app[SITE], request.query.get("name", ""), request.query.get("tool", "")
    connection, form = _require_connection(site, name), await read_form(request)
    arguments = forms.read_arguments(
        forms.build_fields(dict(named_declarations(connection.inventory.tools)).get(tool, {})), form
    )
    reply = _describe_reply(connection, await connection.session.call_tool(tool, arguments))
    return _render_server(site, name, tool, reply=reply, form=form, arguments=json.dumps(arguments))


async def _fetch_prompt_or_resource(request: web.Request) -> web.Response:
    site, name, form = request.app[SITE], request.query.get("name", ""), await read_form(request)
    session = (connection := _require_connection(site, name)).session
    if prompt := request.query.get("prompt"):
        outcome = await session.request(
            "prompts/get", {"name": prompt, "arguments": {key: form[key] for key in form if form[key]}}
        )
    else:
        outcome = await session.request("resources/read", {"uri": form.get("uri", "")})
    return _render_server(site, name, None, reply=_describe_reply(connection, outcome))


async def _save_probe(request: web.Request) -> web.Response:
    site, name, tool = request.app[SITE], request.query.get("name", ""), request.query.get("tool", "")
    arguments = forms.read_arguments([], await read_form(request))
    if build_masker(site.config).holds_secret(arguments):
        raise UsageError("these arguments hold a secret. Write the probe by hand, with ${VARIABLE} in its place.")
    add_probe(site.config, name, tool, make_portable(arguments, {}))
    site.reload()
    site.redirect("server", name=name, tool=tool, saved=1)


def _require_connection(site: Site, name: str) -> InspectorSession:
    if (connection := site.connections.get(name)) is None:
        raise UsageError("the server is not connected. Go back, and connect.")
    return connection


def _describe_reply(connection: InspectorSession, outcome: Outcome) -> Json:
    session = connection.session
    if not isinstance(outcome, Replied):
        return {"failed": True, "text": str(session.no_reply_error(outcome)), "body": None}
    masker, message = session.trace.masker, outcome.message
    return {"failed": message.failed, "text": masker.text(message.text), "body": masker.without_secrets(message.body)}


ROUTES = [
    web.get("/", _list_servers),
    web.get("/server", _show_server),
    web.post("/connect", _connect),
    web.post("/call", _call_tool),
    web.post("/fetch", _fetch_prompt_or_resource),
    web.post("/probe", _save_probe),
]
