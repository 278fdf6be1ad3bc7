"""The Servers tab: each tool's declaration beside what the audit observed, and a form to call the tool."""

import json
from typing import Any

from aiohttp import web
from msgspec import to_builtins

from toolvet.audit.script import portable
from toolvet.config.editing import add_probe
from toolvet.config.target import as_written
from toolvet.config.tracing import masker_for
from toolvet.dossier import Dossiers
from toolvet.errors import UsageError
from toolvet.policy.pins import locked_servers, named
from toolvet.report.outline import mark_of
from toolvet.ui import forms
from toolvet.ui.connections import Connection
from toolvet.ui.site import SITE, Site, form_of
from toolvet.wire import Json, Outcome, Replied


async def _servers(request: web.Request) -> web.Response:
    site = request.app[SITE]
    dossiers, locked = Dossiers(site.config.data_folder), locked_servers(site.config)
    rows = [
        {"name": name, "how": as_written(server), "locked": name in locked, "dossier": dossiers.latest(name)}
        | {"approval": site.state.endorsements.get(name), "connected": site.connections.get(name) is not None}
        for name, server in site.config.servers.items()
    ]
    return site.page("servers", rows=rows, folder=site.config.folder)


async def _server(request: web.Request) -> web.Response:
    return _show(
        request.app[SITE], request.query.get("name", ""), request.query.get("tool"), saved="saved" in request.query
    )


def _show(site: Site, name: str, tool: str | None, **more: Any) -> web.Response:
    """Render a server's page. Without a connection, the declarations come from the latest dossier or from the lock."""
    how, connection = as_written(site.config.server(name)), site.connections.get(name)
    dossier, locked = Dossiers(site.config.data_folder).latest(name), locked_servers(site.config).get(name)
    stored = dossier.inventory.get("tools", []) if dossier else list((locked.tools or {}).values()) if locked else []
    masker = masker_for(site.config)
    tools = dict(named(masker.without_secrets(connection.inventory.tools if connection else stored)))
    chosen = tool if tool in tools else next(iter(tools), "")
    findings = [(mark_of(result), result) for result in dossier.findings] if dossier else []
    values: Json = {
        "name": name,
        "how": how,
        "connection": connection,
        "dossier": dossier,
        "tools": tools,
        "chosen": chosen,
        "fields": forms.fields_of(tools.get(chosen, {})),
        "observed": {seen.tool: to_builtins(seen) for seen in dossier.observed} if dossier else {},
        "findings": findings,
        "others": masker.without_secrets(to_builtins(connection.inventory)) if connection else None,
    }
    values |= {"reply": None, "form": {}, "arguments": None, "saved": False}
    return site.page("server", **values | more)


async def _connect(request: web.Request) -> web.Response:
    site, name = request.app[SITE], request.query.get("name", "")
    await (site.connections.close(name) if "close" in request.query else site.connections.open(site.config, name))
    site.go("server", name=name, tool=request.query.get("tool"))


async def _call(request: web.Request) -> web.Response:
    site, name, tool = request.app[SITE], request.query.get("name", ""), request.query.get("tool", "")
    connection, form = _connected(site, name), await form_of(request)
    arguments = forms.arguments_of(forms.fields_of(dict(named(connection.inventory.tools)).get(tool, {})), form)
    reply = _reply(connection, await connection.session.call_tool(tool, arguments))
    return _show(site, name, tool, reply=reply, form=form, arguments=json.dumps(arguments))


async def _fetch(request: web.Request) -> web.Response:
    site, name, form = request.app[SITE], request.query.get("name", ""), await form_of(request)
    session = (connection := _connected(site, name)).session
    if prompt := request.query.get("prompt"):
        outcome = await session.request(
            "prompts/get", {"name": prompt, "arguments": {key: form[key] for key in form if form[key]}}
        )
    else:
        outcome = await session.request("resources/read", {"uri": form.get("uri", "")})
    return _show(site, name, None, reply=_reply(connection, outcome))


async def _save_probe(request: web.Request) -> web.Response:
    site, name, tool = request.app[SITE], request.query.get("name", ""), request.query.get("tool", "")
    arguments = forms.arguments_of([], await form_of(request))
    if masker_for(site.config).holds_secret(arguments):
        raise UsageError("these arguments hold a secret. Write the probe by hand, with ${VARIABLE} in its place.")
    add_probe(site.config, name, tool, portable(arguments, {}))
    site.reload()
    site.go("server", name=name, tool=tool, saved=1)


def _connected(site: Site, name: str) -> Connection:
    if (connection := site.connections.get(name)) is None:
        raise UsageError("the server is not connected. Go back, and connect.")
    return connection


def _reply(connection: Connection, outcome: Outcome) -> Json:
    session = connection.session
    if not isinstance(outcome, Replied):
        return {"failed": True, "text": str(session.no_reply(outcome)), "body": None}
    masker, message = session.trace.masker, outcome.message
    return {"failed": message.failed, "text": masker.text(message.text), "body": masker.without_secrets(message.body)}


ROUTES = [
    web.get("/", _servers),
    web.get("/server", _server),
    web.post("/connect", _connect),
    web.post("/call", _call),
    web.post("/fetch", _fetch),
    web.post("/probe", _save_probe),
]
