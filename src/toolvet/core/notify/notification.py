"""The body of a notification: JSON that a program can read and that Slack accepts as it is."""

import html
import json
import uuid

from msgspec import Struct, field

from toolvet.core.text import clip, visible
from toolvet.core.wire import Json

FORMAT = 1
MAX_TEXT_LENGTH = 3_000


class Notification(Struct, frozen=True, kw_only=True):
    """A message for a person. The caller masks secrets; this class escapes markup and control characters."""

    kind: str
    text: str
    details: Json = {}
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The same in every attempt, so that a receiver can drop repeats."""

    @property
    def plain_text(self) -> str:
        return visible(clip(self.text, MAX_TEXT_LENGTH))

    def body(self) -> bytes:
        # In Slack, `<…>` makes a link or mentions a whole channel, and a link preview fetches the address.
        text = html.escape(self.plain_text, quote=False)
        slack_fields = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return json.dumps({"format": FORMAT, "id": self.id, "kind": self.kind, **self.details, **slack_fields}).encode()
