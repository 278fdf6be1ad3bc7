"""The client's session expires, so that it must initialize again. Modern requests have no session, and pass."""

from toolvet.core.wire import Cause, Delivery, Outcome
from toolvet.core.wire.revisions import is_modern
from toolvet.proxy.faults.base import ChosenRequest, FaultKind

_HTTP_RESPONSE = Delivery(404, body=b"Session not found")


class ExpiredSession(FaultKind, frozen=True):
    needs_http = True

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        if is_modern(chosen.request):
            return await chosen.forward()
        return chosen.fail_before("HTTP 404: the session expired", _HTTP_RESPONSE, Cause.SESSION_EXPIRED)
