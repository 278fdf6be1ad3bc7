"""The state and the helpers that all request handlers of the local page share."""

from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import PackageLoader

from toolvet.config import Config, load
from toolvet.core.process import login_name
from toolvet.proxy.policy import PolicyState
from toolvet.report import policy_text
from toolvet.report.html import jinja_environment
from toolvet.ui.connections import InspectorSessions

_TEMPLATES = PackageLoader("toolvet.ui")


@dataclass
class Site:
    """The configuration, stored state and open sessions behind the page, with helpers to render and link."""

    config: Config
    state: PolicyState
    base_path: str
    """The prefix of every URL path, which holds the token."""
    read_only: bool
    connections: InspectorSessions = field(default_factory=InspectorSessions)

    @property
    def user_label(self) -> str:
        return f"{login_name()} (on the page)"

    def reload(self) -> None:
        """Load the configuration again, after the page has edited its file."""
        self.config = load(self.config.path) if self.config.path else self.config

    def link(self, page: str = "", /, **query: object) -> str:
        parameters = {key: value for key, value in query.items() if value}
        return f"{self.base_path}/{page}{'?' * bool(parameters)}{urlencode(parameters, errors='replace')}"

    def render(self, template: str, status: int = 200, **values: Any) -> web.Response:
        common = {
            "link": self.link,
            "read_only": self.read_only,
            "moment": policy_text.format_time,
            "pretty": policy_text.pretty_json,
        }
        text = jinja_environment(_TEMPLATES).get_template(f"ui_{template}.html").render(common | values)
        return web.Response(
            status=status, body=text.encode(errors="replace"), content_type="text/html", charset="utf-8"
        )

    def redirect(self, page: str, **query: object) -> NoReturn:
        raise web.HTTPSeeOther(self.link(page, **query))


SITE = web.AppKey("site", Site)


async def read_form(request: web.Request) -> dict[str, str]:
    return {key: value.replace("\r\n", "\n") for key, value in (await request.post()).items() if isinstance(value, str)}
