"""The HTTP server of the local page, which answers only requests that carry its token.

The token is the first part of every path, because a cookie would also be sent to any other server on this machine.
Every action that changes something is a POST, so `--read-only` only has to refuse those. Each POST ends
in a redirect, so reloading a page never repeats an action.
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.proxy.policy import PolicyState
from toolvet.report.html import read_stylesheet
from toolvet.ui.pages import approvals, dossiers, health, inspector, runs, servers, traces
from toolvet.ui.site import EXPECTED_ERRORS, SITE, VISIT, Site, Visit
from toolvet.ui.submissions import (
    PAGE_ID_FIELD,
    RETURN_FIELD,
    SUBMISSION_PARAMETER,
    Submission,
    comes_from_page,
    read_form,
)

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; media-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_FORM_BYTES = 16 * 2**20
_REFRESH_HEADER = "Toolvet-Refresh"
"""The script sends it, with the id of its page, when it fetches that page again."""


@asynccontextmanager
async def serve(config: Config, port: int = 0, read_only: bool = False) -> AsyncIterator[str]:
    """Serve the page on loopback, and yield its URL, which includes the token."""
    site = Site(config, PolicyState.of(config), f"/{secrets.token_urlsafe(24)}", read_only)
    runner = web.AppRunner(_build_application(site), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise UsageError(f"cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}{site.base_path}/"
    finally:
        await runner.cleanup()
        await site.connections.close()
        site.state.close()


def _build_application(site: Site) -> web.Application:
    application = web.Application(middlewares=[_check_access], client_max_size=_MAX_FORM_BYTES)
    application[SITE] = site
    pages = (servers, inspector, approvals, dossiers, traces, runs, health)
    for route in (route for page in pages for route in page.ROUTES):
        application.router.add_route(route.method, f"/{{token}}{route.path}", partial(_serve_page, route.handler))
    application.router.add_get("/{token}/{name:style.css|live.js|forms.js}", _serve_asset)
    application.router.add_get("/{token}/alive", _confirm_alive)
    application.on_response_prepare.append(_add_headers)
    return application


@web.middleware
async def _check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
    site, port = request.app[SITE], (request.get_extra_info("sockname") or ("", 0))[1]
    if request.host not in (f"127.0.0.1:{port}", f"localhost:{port}"):
        raise web.HTTPForbidden(text="This page answers only to its own address.")
    if request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
        raise web.HTTPForbidden(text="Another site may not use this page.")
    if not secrets.compare_digest(
        "/".join(request.path.split("/")[:2]).encode(errors="replace"), site.base_path.encode()
    ):
        raise web.HTTPForbidden(text="Open the address that `toolvet ui` printed. It holds the token.")
    return await handler(request)


async def _serve_page(handler: Handler, request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    visit = Visit(request.raw_path, site.submissions.get(request.query.get(SUBMISSION_PARAMETER, "")))
    visit.page_id = request.headers.get(_REFRESH_HEADER, visit.page_id)
    VISIT.set(visit)
    site.follow_files(only_if_edited=_REFRESH_HEADER in request.headers)
    if request.method != "GET" and site.read_only:
        return site.render("error", 403, message="This page is read-only. Nothing was changed or called.")
    try:
        if request.method == "POST":
            submission = visit.submission = Submission(request.raw_path, await read_form(request))
            page_id = str((await request.post()).get(PAGE_ID_FIELD, visit.page_id))
            address = await site.submissions.run_once(
                page_id, submission, partial(_submit, handler, request, submission)
            )
            raise web.HTTPSeeOther(address)
        return await handler(request)
    except EXPECTED_ERRORS as error:
        return site.render("error", 400, message=str(error))


async def _submit(handler: Handler, request: web.Request, submission: Submission) -> str:
    """Act on a form, and return the next address. After an error, that is the page which holds the form."""
    home = request.app[SITE].link()
    address = str((await request.post()).get(RETURN_FIELD, ""))
    address = address if address.startswith(home) else home
    try:
        await handler(request)
    except web.HTTPSeeOther as redirect:
        address, submission.form = str(redirect.location), {}
    except EXPECTED_ERRORS as error:
        if not await comes_from_page(request):  # A script has no page to return to, so its error is the response.
            raise
        submission.error = error
    if submission.error or submission.notice:
        return str(URL(address).update_query({SUBMISSION_PARAMETER: submission.id}))
    return address


async def _confirm_alive(_: web.Request) -> web.Response:
    return web.Response(status=204)


async def _serve_asset(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    text = (files("toolvet.ui") / "static" / name).read_text(encoding="utf-8")
    is_style = name.endswith(".css")
    return web.Response(
        text=read_stylesheet() * is_style + text, content_type="text/css" if is_style else "text/javascript"
    )


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
