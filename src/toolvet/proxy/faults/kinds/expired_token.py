"""The call is rejected as it would be with a bearer token that has expired (RFC 6750)."""

from toolvet.core.wire import Cause, Delivery, Outcome
from toolvet.proxy.faults.base import ChosenRequest, FaultKind

_CHALLENGE = 'Bearer error="invalid_token", error_description="The access token expired"'
_HTTP_RESPONSE = Delivery(401, (("www-authenticate", _CHALLENGE),), b"The access token expired")


class ExpiredToken(FaultKind, frozen=True):
    needs_http = True

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        return chosen.fail_before("HTTP 401: the access token expired", _HTTP_RESPONSE, Cause.CREDENTIALS)
