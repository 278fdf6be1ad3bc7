"""Search every message that a server sends to its client for decoys, and for the real secrets that it was given."""

from collections import defaultdict

from toolvet.core.secrets.encodings import ValueFinder
from toolvet.core.trace import MessageSent
from toolvet.core.wire import Event, Id, Message, MessageKind
from toolvet.servers.opening import PreparedServer

REAL_SECRET = "a real secret"
"""Stands in a window's `leaked` for any secret of the configuration that no decoy replaced."""
IN_REPLY = "its reply"
_MIN_SECRET_LENGTH = 16
"""A shorter one may be an ordinary word, such as the password "postgres"."""
_HANDSHAKE_METHODS = ("initialize", "server/discover", "completion/complete")


class LeakScanner:
    """Listens to a trace, and keeps the secrets that it saw until a window takes them."""

    def __init__(self, server: PreparedServer) -> None:
        self._decoys = server.template.decoys if server.template else None
        secrets = [each.encode(errors="replace") for each in server.target.secrets if len(each) >= _MIN_SECRET_LENGTH]
        self._real_secrets = ValueFinder(secrets) if secrets else None
        self._methods: dict[Id | None, str] = {}
        self._of_server: dict[str, list[str]] = defaultdict(list)
        self._of_window: dict[str, list[str]] = defaultdict(list)

    def __call__(self, event: Event) -> None:
        if not isinstance(event, MessageSent):
            return
        message = event.message
        if event.sender == "client":
            if message.kind is MessageKind.REQUEST:
                self._methods[message.id] = str(message.method)
            return
        asked = self._methods.pop(message.id, None) if message.kind is MessageKind.RESPONSE else None
        if not (secrets := self._find(message)):
            return
        if asked and (asked.endswith("/list") or asked in _HANDSHAKE_METHODS):
            self._of_server[f"its reply to {asked}"] += secrets
        else:
            place = IN_REPLY if asked else f"its message {message.method}" if message.method else "its output"
            self._of_window[place] += secrets

    def take(self, *, for_tool: bool) -> dict[str, list[str]]:
        """Return the secrets seen since the last window, by where they were. A list is never a tool's message."""
        found, self._of_window = self._of_window, defaultdict(list)
        if not for_tool:
            found, self._of_server = found | self._of_server, defaultdict(list)
        return found

    def _find(self, message: Message) -> list[str]:
        texts = (message.raw, message.text.encode(errors="replace"))
        found = [decoy for text in texts for decoy in (self._decoys.find(text) if self._decoys else ())]
        has_real = self._real_secrets is not None and any(any(self._real_secrets.find(text)) for text in texts)
        return found + [REAL_SECRET] * has_real
