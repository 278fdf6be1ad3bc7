"""Store the bearer tokens that toolvet issues. Only their hashes are kept."""

import hashlib
import re
import secrets

from msgspec import Struct

from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.proxy.policy.state.storage import Storage

TOKEN_PREFIX = "toolvet_"
TOKEN_PATTERN = re.compile(rf"{TOKEN_PREFIX}[0-9a-f]{{64}}")

_SELECT = "SELECT id, identity, task, control, expires, revoked FROM tokens"


class IssuedToken(Struct, frozen=True):
    """The record of an issued token, without its secret."""

    id: str
    identity: str
    task: str | None
    control: bool
    """A control token opens tasks but makes no calls. An agent that could do both could renew its own budget."""
    expires: float | None
    revoked: bool


class IssuedTokens:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def issue(
        self, identity: str, *, task: str | None = None, control: bool = False, lifetime_s: float | None = None
    ) -> tuple[IssuedToken, str]:
        """Create a token, and return its record and its secret. The secret cannot be retrieved later."""
        secret = TOKEN_PREFIX + secrets.token_hex(32)
        expires = None if lifetime_s is None else self._storage.clock() + lifetime_s
        token = IssuedToken(secrets.token_hex(5), identity, task, control, expires, revoked=False)
        with self._storage.invalidating_transaction():
            row = _hash(secret), token.id, identity, task, control, expires
            self._storage.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, 0)", *row)
        return token, secret

    def check(self, secret: str) -> IssuedToken | None:
        """Return the token that has this secret, unless it is unknown, revoked or expired."""
        token = self._storage.get_cached(("token", hashed := _hash(secret)), self._load, hashed)
        return token if token and self.is_valid(token) else None

    def is_valid(self, token: IssuedToken) -> bool:
        return not token.revoked and (token.expires is None or token.expires > self._storage.clock())

    def ever_issued(self) -> bool:
        """Whether any token was issued. Revoked ones count, or revoking the last would open the proxy to everyone."""
        return bool(self._storage.get_cached("tokens", self._storage.execute, "SELECT 1 FROM tokens LIMIT 1"))

    def all(self) -> list[IssuedToken]:
        return [_token_from_row(row) for row in self._storage.execute(f"{_SELECT} ORDER BY rowid")]

    def revoke(self, token_id: str) -> None:
        with self._storage.invalidating_transaction():
            if not self._storage.execute("UPDATE tokens SET revoked = 1 WHERE id = ? RETURNING id", token_id):
                masked_id = one_line(TOKEN_PATTERN.sub("(a token)", token_id))
                raise UsageError(f'no token has the id "{masked_id}". See `toolvet tokens list`.')

    def _load(self, hashed: str) -> IssuedToken | None:
        return next(map(_token_from_row, self._storage.execute(f"{_SELECT} WHERE hash = ?", hashed)), None)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token_from_row(row: tuple[str, str, str | None, int, float | None, int]) -> IssuedToken:
    return IssuedToken(*row[:3], bool(row[3]), row[4], bool(row[5]))
