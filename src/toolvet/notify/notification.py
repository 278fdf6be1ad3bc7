"""The body of a notification: JSON that a program can read and that Slack accepts as it is."""

import html
import json
import uuid

from msgspec import Struct, field

from toolvet.text import clip, visible
from toolvet.wire import Json

FORMAT = 1
LONGEST_TEXT = 3_000


class Notification(Struct, frozen=True, kw_only=True):
    """A message for a person. The caller masks secrets; this class escapes markup and control characters."""

    kind: str
    text: str
    details: Json = {}
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The same in every attempt, so that a receiver can drop repeats."""

    @property
    def plain_text(self) -> str:
        return visible(clip(self.text, LONGEST_TEXT))

    def body(self) -> bytes:
        # In Slack, `<…>` makes a link or mentions a whole channel, and a link preview fetches the address.
        text = html.escape(self.plain_text, quote=False)
        for_slack = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return json.dumps({"format": FORMAT, "id": self.id, "kind": self.kind, **self.details, **for_slack}).encode()
