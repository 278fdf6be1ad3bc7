"""The call is rejected with HTTP 429 or 503 and a `Retry-After` header, as by a gateway."""

from http import HTTPStatus
from math import ceil

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Cause, Delivery, Outcome


class HttpError(Injection, frozen=True):
    needs_http = True
    status: int = 503
    seconds: float = 1.0

    async def strike(self, hit: Hit) -> Outcome:
        phrase = HTTPStatus(self.status).phrase
        answer = Delivery(self.status, (("retry-after", str(ceil(self.seconds))),), phrase.encode())
        return hit.instead(f"HTTP {self.status} {phrase}", answer, Cause.HTTP_STATUS)
