"""The client's session expires, so that it must initialize again. Modern requests have no session, and pass."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Cause, Delivery, Outcome
from toolvet.wire.revisions import is_modern

_ANSWER = Delivery(404, body=b"Session not found")


class ExpiredSession(Injection, frozen=True):
    needs_http = True

    async def strike(self, hit: Hit) -> Outcome:
        if is_modern(hit.request):
            return await hit.forward()
        return hit.instead("HTTP 404: the session expired", _ANSWER, Cause.SESSION_EXPIRED)
