"""The call is rejected with HTTP 429 or 503 and a `Retry-After` header, as by a gateway."""

from http import HTTPStatus
from math import ceil

from toolvet.core.wire import Cause, Delivery, Outcome
from toolvet.proxy.faults.base import ChosenRequest, FaultKind


class HttpError(FaultKind, frozen=True):
    needs_http = True
    status: int = 503
    seconds: float = 1.0

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        phrase = HTTPStatus(self.status).phrase
        delivery = Delivery(self.status, (("retry-after", str(ceil(self.seconds))),), phrase.encode())
        return chosen.fail_before(f"HTTP {self.status} {phrase}", delivery, Cause.HTTP_STATUS)
