"""The state and the helpers that all request handlers of the local page share."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import PackageLoader

from toolvet.config import Config, find, load
from toolvet.core.errors import ToolvetError
from toolvet.core.process import login_name
from toolvet.proxy.policy import PolicyState
from toolvet.proxy.watched_file import WatchedFile
from toolvet.report import policy_text
from toolvet.report.html import jinja_environment
from toolvet.ui import display
from toolvet.ui.connections import InspectorSessions
from toolvet.ui.replies import describe_reply
from toolvet.ui.submissions import Submission, Submissions

EXPECTED_ERRORS = (ToolvetError, OSError, sqlite3.DatabaseError)
"""The errors that come from the user's input, files or machine, and that the page shows as a message."""

_TEMPLATES = jinja_environment(PackageLoader("toolvet.ui"))
_TEMPLATES.globals |= {
    "moment": display.format_moment,
    "ago": display.format_age,
    "split_message": display.split_message,
    "split_commands": display.split_commands,
    "pretty": policy_text.pretty_json,
    "describe_reply": describe_reply,
}
_TEMPLATES.filters |= {"sentence": display.as_sentence, "exact": display.exact_text}


@dataclass
class Visit:
    """What the layout and the forms need to know about the request that is being answered."""

    address: str
    submission: Submission
    """For a POST, the form that it submits. For a GET, the one that led to it."""
    page_id: str = field(default_factory=lambda: secrets.token_hex(8))
    damaged: list[str] = field(default_factory=list)


VISIT: ContextVar[Visit] = ContextVar("visit")


@dataclass
class Site:
    """The configuration, stored state and open sessions behind the page, with helpers to render and link."""

    config: Config
    state: PolicyState
    base_path: str
    """The prefix of every URL path, which holds the token."""
    read_only: bool
    connections: InspectorSessions = field(default_factory=InspectorSessions)
    submissions: Submissions = field(default_factory=Submissions)
    config_error: str = ""
    """Why the files cannot be loaded. `config` is then the last one that could be."""
    _config_files: list[WatchedFile] = field(default_factory=list)

    @property
    def user_label(self) -> str:
        return f"{login_name()} (on the page)"

    def reload(self) -> None:
        """Load the configuration again, or raise. Call it before an action that must not use an outdated one."""
        if self.config.path is not None:
            self._config_files = [WatchedFile(path) for path in (self.config.path, *self.config.sources)]
            config = find(self.config.folder) if self.config.discovered else load(self.config.path)
            if config.path != self.config.path:  # Each file has a state of its own, as after `toolvet init`.
                self.state, old_state = PolicyState.of(config), self.state
                old_state.close()
            self.config = config
            self.state.dossier_approvals.judge_by(config)
        self.config_error = ""

    def follow_files(self, *, only_if_edited: bool) -> None:
        """Load the configuration again. If that fails, every page says so."""
        if only_if_edited and not any(file.has_changed() for file in self._config_files):
            return
        try:
            self.reload()
        except EXPECTED_ERRORS as error:
            self.config_error = str(error)

    @contextmanager
    def skip_damaged(self, what: str) -> Iterator[None]:
        """Leave the block if it cannot read a stored item. The page names the item and shows all the others."""
        try:
            yield
        except (*EXPECTED_ERRORS, ValueError) as error:
            VISIT.get().damaged.append(f"{what} cannot be read: {error}")

    def link(self, page: str = "", /, **query: object) -> str:
        parameters = {key: value for key, value in query.items() if value}
        return f"{self.base_path}/{page}{'?' * bool(parameters)}{urlencode(parameters, errors='replace')}"

    def render(self, template: str, status: int = 200, **values: Any) -> web.Response:
        common = {
            "link": self.link,
            "read_only": self.read_only,
            "config_error": self.config_error,
            "visit": VISIT.get(),
        }
        text = _TEMPLATES.get_template(f"ui_{template}.html").render(common | values)
        return web.Response(
            status=status, body=text.encode(errors="replace"), content_type="text/html", charset="utf-8"
        )

    def redirect(self, page: str, /, *, notice: str = "", anchor: str = "", **query: object) -> NoReturn:
        """End a POST. The next page shows the notice, which says what was done."""
        VISIT.get().submission.notice = notice
        raise web.HTTPSeeOther(self.link(page, **query) + f"#{anchor}" * bool(anchor))


SITE = web.AppKey("site", Site)
