"""A call that the inspector has made, and a question that a server asks the user. Both outlive a page load."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from toolvet.audit.script import make_portable
from toolvet.config import Config
from toolvet.config.editing import has_probe
from toolvet.core.wire import Json, Replied
from toolvet.servers.client import ClientSession
from toolvet.servers.content.requests import content_request
from toolvet.ui.offers import Offer


@dataclass
class InspectorCall:
    """One call of a tool, read of a resource or request for a prompt."""

    server: str
    name: str
    offer: Offer
    arguments: Json
    form: dict[str, str]
    """What was typed, which fills the form again, and under `form` the id of that form."""
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    started: float = field(default_factory=time.time)
    seconds: float | None = None
    """None until the call has ended."""
    progress: Json = field(default_factory=dict)
    reply: Any = None
    """The body of the reply, with secrets masked."""
    failed: bool = False
    no_reply_reason: str = ""
    asked_question: bool = False

    def is_probe(self, config: Config) -> bool:
        subject, arguments = self.offer.subject, make_portable(self.arguments, {})
        return bool(subject) and has_probe(config, self.server, subject, arguments, self.offer.kind)

    async def run(self, session: ClientSession) -> None:
        masker = session.trace.masker

        def note_progress(progress: Json) -> None:
            self.progress = masker.without_secrets(progress)

        try:
            if self.offer.kind == "tool":
                outcome = await session.call_tool(self.name, self.arguments, on_progress=note_progress)
            else:
                outcome = await session.request(*self._content_request(), on_progress=note_progress)
            if isinstance(outcome, Replied):
                self.reply, self.failed = masker.without_secrets(outcome.message.body), outcome.message.failed
            else:
                self.no_reply_reason = str(session.no_reply_error(outcome))
        except asyncio.CancelledError:
            self.no_reply_reason = "the call was cancelled before its reply came. It may have taken effect."
            raise
        finally:
            self.seconds = time.time() - self.started

    def _content_request(self) -> tuple[str, Json]:
        if "uriTemplate" in self.offer.declaration and not self.arguments:
            from uritemplate import expand

            return "resources/read", {"uri": expand(self.offer.subject)}
        return content_request(self.name, self.arguments)


@dataclass
class Question:
    """A server's `elicitation/create` request, which waits for the user."""

    params: Json
    """The request's parameters, with secrets masked."""
    answer: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    id: str = field(default_factory=lambda: secrets.token_hex(6))
