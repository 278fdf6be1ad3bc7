"""Store the bearer tokens that toolvet issues. Only their hashes are kept."""

import hashlib
import re
import secrets

from msgspec import Struct

from toolvet.errors import UsageError
from toolvet.policy.state.storage import Storage
from toolvet.text import one_line

PREFIX = "toolvet_"
TOKEN = re.compile(rf"{PREFIX}[0-9a-f]{{64}}")

_SELECT = "SELECT id, identity, task, control, expires, revoked FROM tokens"


class Token(Struct, frozen=True):
    """The record of an issued token, without its secret."""

    id: str
    identity: str
    task: str | None
    control: bool
    """A control token opens tasks but makes no calls. An agent that could do both could renew its own budget."""
    expires: float | None
    revoked: bool


class Tokens:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def issue(
        self, identity: str, *, task: str | None = None, control: bool = False, lasts_s: float | None = None
    ) -> tuple[Token, str]:
        """Create a token, and return its record and its secret. The secret cannot be retrieved later."""
        secret = PREFIX + secrets.token_hex(32)
        expires = None if lasts_s is None else self._storage.clock() + lasts_s
        token = Token(secrets.token_hex(5), identity, task, control, expires, revoked=False)
        with self._storage.changing():
            row = _hash(secret), token.id, identity, task, control, expires
            self._storage.rows("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, 0)", *row)
        return token, secret

    def check(self, secret: str) -> Token | None:
        """Return the token that has this secret, unless it is unknown, revoked or expired."""
        token = self._storage.remember(("token", hashed := _hash(secret)), self._load, hashed)
        return token if token and self.is_valid(token) else None

    def is_valid(self, token: Token) -> bool:
        return not token.revoked and (token.expires is None or token.expires > self._storage.clock())

    def ever_issued(self) -> bool:
        """Whether any token was issued. Revoked ones count, or revoking the last would open the proxy to everyone."""
        return bool(self._storage.remember("tokens", self._storage.rows, "SELECT 1 FROM tokens LIMIT 1"))

    def all(self) -> list[Token]:
        return [_token(row) for row in self._storage.rows(f"{_SELECT} ORDER BY rowid")]

    def revoke(self, token_id: str) -> None:
        with self._storage.changing():
            if not self._storage.rows("UPDATE tokens SET revoked = 1 WHERE id = ? RETURNING id", token_id):
                shown = one_line(TOKEN.sub("(a token)", token_id))
                raise UsageError(f'no token has the id "{shown}". See `toolvet tokens list`.')

    def _load(self, hashed: str) -> Token | None:
        return next(map(_token, self._storage.rows(f"{_SELECT} WHERE hash = ?", hashed)), None)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token(row: tuple[str, str, str | None, int, float | None, int]) -> Token:
    return Token(*row[:3], bool(row[3]), row[4], bool(row[5]))
