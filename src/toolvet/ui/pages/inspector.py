"""The actions of the Servers tab: connect, log in, call, answer a server's question, and save a call as a probe."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from aiohttp import web

from toolvet.audit.script import make_portable
from toolvet.config.editing import add_probe
from toolvet.config.tracing import build_masker
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.servers.content.requests import GET_PROMPT, READ_RESOURCE
from toolvet.ui.calls import InspectorCall
from toolvet.ui.connections import ServerConnection
from toolvet.ui.form_values import read_arguments
from toolvet.ui.offers import Offer, list_offers
from toolvet.ui.site import SITE, Site
from toolvet.ui.submissions import FieldError, comes_from_page, read_form

_BRIEF_WAIT_S = 1.5
_POLL_S = 0.02


async def _connect(request: web.Request) -> web.Response:
    site, name = request.app[SITE], request.query.get("name", "")
    if "close" in request.query:
        await site.connections.close(name)
    else:
        site.reload()
        scopes = tuple((await read_form(request)).get("scopes", "").split()) if "login" in request.query else None
        connection = await site.connections.open(site.config, name, scopes)
        await _wait(request, lambda: connection.state != "connecting" or bool(connection.login_url))
        if connection.error and not await comes_from_page(request):
            raise connection.error
    site.redirect("server", name=name, tool=request.query.get("tool"))


async def _connect_all(request: web.Request) -> web.Response:
    site = request.app[SITE]
    site.reload()
    await site.connections.close_outdated(site.config)
    for name in site.config.servers:
        if (connection := site.connections.get(name)) is None or connection.state in ("ended", "failed"):
            await site.connections.open(site.config, name)
    site.redirect("")


async def _call(request: web.Request) -> web.Response:
    name, form = request.query.get("tool", ""), await read_form(request)
    connection = await _require_connection(request)
    offer = _find_offer(connection, name) or Offer("tool", name, {}, {})
    form_id = offer.masked(connection.trace.masker).form_id
    if request.query.get("form", form_id) != form_id:
        raise UsageError("the server has changed this form since you opened it, so nothing was sent. Fill it in again.")
    await _send(request, connection, name, offer, read_arguments(offer.schema, form), form | {"form": form_id})


async def _fetch_prompt_or_resource(request: web.Request) -> web.Response:
    """Get a prompt whose arguments the form holds by name, or read any URI, whether or not the server lists it."""
    form, connection = await read_form(request), await _require_connection(request)
    if prompt := request.query.get("prompt"):
        arguments = {key: value for key, value in form.items() if value}
        await _send(request, connection, GET_PROMPT + prompt, Offer("prompt", prompt, {}, {}), arguments, {})
    if not (uri := form.get("uri", "").strip()):
        raise FieldError("uri", "give the URI to read.")
    await _send(request, connection, READ_RESOURCE + uri, Offer("resource", uri, {}, {}), {}, {})


async def _send(
    request: web.Request, connection: ServerConnection, name: str, offer: Offer, arguments: Json, form: dict[str, str]
) -> NoReturn:
    call = InspectorCall(request.query["name"], name, offer, arguments, form)
    request.app[SITE].connections.keep(call)
    connection.start_call(call)
    await _wait(request, lambda: call.seconds is not None or call.asked_question)
    _show_call(request.app[SITE], call)


async def _cancel_call(request: web.Request) -> web.Response:
    site = request.app[SITE]
    call = _find_call(request)
    if connection := site.connections.get(call.server):
        await connection.cancel_calls(only=call)
    _show_call(site, call)


async def _answer_question(request: web.Request) -> web.Response:
    site, form, connection = request.app[SITE], await read_form(request), await _require_connection(request)
    question = connection.questions.get(request.query.get("question", ""))
    if question is None or question.answer.done():
        raise UsageError("the server no longer waits for this answer, so it was not sent.")
    answer: Json = {"action": form["action"] if form.get("action") in ("accept", "decline") else "cancel"}
    if answer["action"] == "accept" and question.params.get("mode") != "url":
        answer["content"] = read_arguments(question.params.get("requestedSchema"), form | {"check": "on"})
    question.answer.set_result(answer)
    calls = list(connection.running.values())
    await _wait(request, lambda: not connection.running or bool(connection.questions.keys() - {question.id}))
    if calls:
        _show_call(site, calls[-1])
    site.redirect("server", name=request.query["name"])


async def _save_probe(request: web.Request) -> web.Response:
    site = request.app[SITE]
    call = _find_call(request) if "call" in request.query else await _read_unsent_call(request)
    if "call" in request.query and call.reply is None:
        raise UsageError("this call got no reply, so a probe of it would have nothing to lock. It was not saved.")
    if call.asked_question:
        raise UsageError("the server asked a question during this call, which a probe cannot answer. It was not saved.")
    connection = site.connections.get(call.server)
    maskers = [build_masker(site.config), *([connection.trace.masker] if connection else [])]
    if any(masker.holds_secret([call.name, call.arguments]) for masker in maskers):
        raise UsageError("these arguments hold a secret. Write the probe by hand, with ${VARIABLE} in its place.")
    arguments = make_portable(call.arguments, {})
    add_probe(site.config, call.server, call.offer.subject, arguments, kind=call.offer.kind, fails=call.failed)
    expectation = " that must fail" if call.failed else ""
    _show_call(site, call, f"Saved as a probe{expectation}. Run `toolvet lock` to lock its reply.")


async def _read_unsent_call(request: web.Request) -> InspectorCall:
    """A script names the tool and sends the arguments as JSON."""
    tool, arguments = request.query.get("tool", ""), read_arguments({}, await read_form(request))
    return InspectorCall(request.query.get("name", ""), tool, Offer("tool", tool, {}, {}), arguments, {})


def _show_call(site: Site, call: InspectorCall, notice: str = "") -> NoReturn:
    anchor = "" if notice else "reply"
    site.redirect("server", name=call.server, tool=call.name, call=call.id, anchor=anchor, notice=notice)


def _find_call(request: web.Request) -> InspectorCall:
    if call := request.app[SITE].connections.calls.get(request.query.get("call", "")):
        return call
    raise UsageError("the page no longer has this call. Make it again.")


def _find_offer(connection: ServerConnection, name: str) -> Offer | None:
    return list_offers(connection.listed.inventory).get(name) if connection.listed else None


async def _require_connection(request: web.Request) -> ServerConnection:
    site, name = request.app[SITE], request.query.get("name", "")
    site.reload()
    await site.connections.close_outdated(site.config)
    if (connection := site.connections.get(name)) is None or connection.state != "connected":
        raise UsageError(f'server "{one_line(name)}" is not connected, so nothing was sent. Connect, and try again.')
    return connection


async def _wait(request: web.Request, has_happened: Callable[[], bool]) -> None:
    """Wait briefly for a page, which then updates itself, and to the end for a script, which cannot."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_BRIEF_WAIT_S if await comes_from_page(request) else None):
            while not has_happened():
                await asyncio.sleep(_POLL_S)


ROUTES = [
    web.post("/connect", _connect),
    web.post("/connect-all", _connect_all),
    web.post("/call", _call),
    web.post("/fetch", _fetch_prompt_or_resource),
    web.post("/cancel", _cancel_call),
    web.post("/answer", _answer_question),
    web.post("/probe", _save_probe),
]
