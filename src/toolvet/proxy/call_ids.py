"""Give a logical call one id across its `input_required` rounds and the polls of its task."""

from collections.abc import Hashable
from itertools import count

from msgspec import json

from toolvet.core.wire import Message, as_object

MAX_UNFINISHED = 4096
"""How many calls of a session may wait for another round or a poll. Beyond it, the oldest continues under a new id."""


class CallIds:
    """Assigns the call ids of one session."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._unfinished: dict[Hashable, str] = {}

    def new(self) -> str:
        return f"c{next(self._numbers)}"

    def assign(self, request: Message) -> str:
        """Return the id of the call that this request continues, or else a new id."""
        return (self._unfinished and self._find_continued_call(request)) or self.new()

    def track_reply(self, request: Message, reply: Message, call: str) -> None:
        """Remember the reply's request state or task id, by which a later request can continue the call."""
        result = reply.result
        kind = result.get("resultType")
        if kind == "input_required":
            self._remember(_round_key(request, result.get("requestState")), call)
        elif kind == "task" or ("task" in result and "task" in request.params):
            self._remember(str(as_object(result.get("task", result)).get("taskId")), call)

    def _find_continued_call(self, request: Message) -> str | None:
        params = request.params
        if (request.method or "").startswith("tasks/"):
            return self._unfinished.get(str(params.get("taskId")))
        if "inputResponses" in params or "requestState" in params:
            return self._unfinished.pop(_round_key(request, params.get("requestState")), None)
        return None

    def _remember(self, key: Hashable, call: str) -> None:
        self._unfinished[key] = call
        if len(self._unfinished) > MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]


def _round_key(request: Message, state: object) -> bytes:
    """Hash what identifies a round.

    It includes the arguments, so no other call can pose as an approved call's next round.
    """
    from hashlib import sha256

    params = request.params
    parts = [request.method, params.get("name"), params.get("uri"), params.get("arguments") or {}, state]
    return sha256(json.encode(parts, order="sorted")).digest()
