"""Answer a server's HTTP requests in place of its service: from the user's files if they tell, or else by invention."""

from collections.abc import Callable, Mapping
from pathlib import Path

from toolvet.config.services import ServiceSettings, find_service
from toolvet.core.markers import INNER_PATH, REDIRECT_PATH
from toolvet.core.trace.sensor_events import AnsweredBy
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.standins.made_up import MadeUpService
from toolvet.servers.standins.openapi import ApiDescription
from toolvet.servers.standins.recording import RecordedReplies

SAMPLE_HOST = "sample.test"
"""The host of the sample web site, to which every URL in an invented argument leads."""
SAMPLE_URL = f"http://{SAMPLE_HOST}"

Pages = Mapping[str, tuple[str, bytes]]
"""The media type and content of the sample web site, by URL path."""


class HttpStandIn:
    """Stands in for every HTTP host that a sandbox may not reach."""

    def __init__(self, pages: Pages, is_secret: Callable[[str], bool]) -> None:
        """`is_secret` tells whether a text holds a secret, which no answer may echo."""
        self._pages = pages
        self.made_up = MadeUpService(is_secret)
        self._services: Mapping[str, ServiceSettings] = {}
        self._sources: dict[ServiceSettings, list[RecordedReplies | ApiDescription]] = {}

    def use_files(self, services: Mapping[str, ServiceSettings], folder: Path) -> None:
        """Load the recordings and descriptions that the user gave. Raises `UsageError` if one cannot be used."""
        self._services = services
        for service in services.values():
            self._sources[service] = [
                *([RecordedReplies.load(folder / Path(service.replies).expanduser())] if service.replies else []),
                *([ApiDescription.load(folder / Path(service.openapi).expanduser())] if service.openapi else []),
            ]

    def answer(self, request: HttpRequest) -> tuple[HttpReply, AnsweredBy]:
        for source in self._sources.get(find_service(self._services, request.host, request.port), ()):
            if reply := source.answer(request):
                return reply, "user_data"
        return self._sample_page(request) or self.made_up.answer(request), "stand_in"

    def _sample_page(self, request: HttpRequest) -> HttpReply | None:
        if request.host == SAMPLE_HOST and request.path == REDIRECT_PATH:
            return HttpReply(status=302, headers=(("Location", f"http://127.0.0.1{INNER_PATH}"),))
        accepted = request.header("Accept")
        wants_page = "html" in accepted or request.host == SAMPLE_HOST
        fallback = "/index.html" if request.method == "GET" and wants_page and "json" not in accepted else ""
        page = self._pages.get(request.path) or self._pages.get(fallback)
        return HttpReply(page[1], page[0]) if page else None
