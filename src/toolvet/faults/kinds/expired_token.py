"""The call is rejected as it would be with a bearer token that has expired (RFC 6750)."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Cause, Delivery, Outcome

_CHALLENGE = 'Bearer error="invalid_token", error_description="The access token expired"'
_ANSWER = Delivery(401, (("www-authenticate", _CHALLENGE),), b"The access token expired")


class ExpiredToken(Injection, frozen=True):
    needs_http = True

    async def strike(self, hit: Hit) -> Outcome:
        return hit.instead("HTTP 401: the access token expired", _ANSWER, Cause.CREDENTIALS)
