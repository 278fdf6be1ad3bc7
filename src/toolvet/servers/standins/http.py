"""Answer a server's HTTP requests in place of its service."""

from collections.abc import Mapping

from toolvet.servers.http_messages import HttpReply, HttpRequest

Pages = Mapping[str, tuple[str, bytes]]
"""The media type and content of the sample web site, by URL path."""


class HttpStandIn:
    """Stands in for every HTTP host that a sandbox may not reach."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def answer(self, request: HttpRequest) -> HttpReply:
        wants_html = request.method == "GET" and "json" not in request.header("Accept")
        fallback = self._pages.get("/index.html") if wants_html else None
        media_type, content = self._pages.get(request.path) or fallback or ("application/json", b"{}")
        return HttpReply(content, media_type)
