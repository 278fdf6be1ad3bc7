"""An access token, and when to replace it."""

import math
from base64 import urlsafe_b64decode
from contextlib import suppress

import msgspec
from msgspec import Struct

from toolvet.core.wire import as_object

MAX_RENEWAL_MARGIN_S = 60


class AccessToken(Struct, frozen=True, omit_defaults=True):
    """An access token. Its times are seconds since the epoch, because other processes read them."""

    value: str
    renew_at: float | None = None
    expires_at: float | None = None

    @classmethod
    def from_response(cls, value: str, expires_in: object, now: float) -> "AccessToken":
        """Create a token that is due for renewal a minute before it expires, or after 3/4 of a short lifetime."""
        lifetime_s = _parse_number(expires_in) or _jwt_expiry(value) - now
        if lifetime_s <= 0:  # The lifetime is unknown, or the clocks disagree. Use the token until a 401.
            return cls(value)
        return cls(value, now + lifetime_s - min(MAX_RENEWAL_MARGIN_S, lifetime_s / 4), now + lifetime_s)

    def needs_renewal(self, now: float) -> bool:
        return self.renew_at is not None and now >= self.renew_at

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at

    def __repr__(self) -> str:
        return f"{type(self).__name__}(expires_at={self.expires_at})"


def _jwt_expiry(token: str) -> float:
    """Return a JWT's `exp` claim, or 0. The signature is not verified, because the value only schedules a renewal."""
    with suppress(ValueError, RecursionError):
        _, claims, _ = token.split(".")
        return _parse_number(as_object(msgspec.json.decode(urlsafe_b64decode(claims + "=="))).get("exp"))
    return 0


def _parse_number(value: object) -> float:
    """Return `value` as a finite number, or 0. Some servers send numbers as text."""
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    return 0
