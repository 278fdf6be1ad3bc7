"""Store grants in the user's private state folder, one file each.

A file is replaced atomically, so reading needs no lock. To renew a token, take the lock and read the file again before
sending the request: another process may have used the refresh token in the meantime.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder, write_atomically
from toolvet.servers.transport.oauth.credentials import CredentialsError
from toolvet.servers.transport.oauth.grant import OAuthGrant

FORMAT = 1
LOCK_TIMEOUT_S = 90


class DamagedGrantError(CredentialsError):
    """A grant's file cannot be decoded."""


class _StoredGrant(Struct):
    format: int
    grant: msgspec.Raw = msgspec.Raw(b"null")


class GrantFile:
    """The file that stores one grant. Its name is a hash of `key`."""

    def __init__(self, *key: str) -> None:
        self._key = key

    @property
    def path(self) -> Path:
        return _path_for_key(self._key, ".json")

    def locked(self) -> AbstractAsyncContextManager[None]:
        return hold_token_lock(*self._key)

    def read(self) -> OAuthGrant | None:
        try:
            stored = msgspec.json.decode(self.path.read_bytes(), type=_StoredGrant)
            if stored.format > FORMAT:
                raise CredentialsError(f"{self.path} was written by a newer toolvet. Upgrade toolvet.")
            return msgspec.json.decode(stored.grant, type=OAuthGrant)
        except OSError:  # The file is missing, or the state folder is unavailable.
            return None
        except ValueError:
            raise DamagedGrantError(f"the stored token in {self.path} is damaged.") from None

    def read_ignoring_damage(self) -> OAuthGrant | None:
        """Like `read`, but treat a damaged file as missing, because the caller is about to overwrite it."""
        try:
            return self.read()
        except DamagedGrantError:
            return None

    def write(self, grant: OAuthGrant) -> None:
        try:
            write_atomically(self.path, msgspec.json.encode({"format": FORMAT, "grant": grant}), private=True)
        except UsageError as error:
            raise CredentialsError(str(error)) from None

    async def delete(self) -> bool:
        async with self.locked():
            existed = self.path.exists()
            self.path.unlink(missing_ok=True)
        return existed


@asynccontextmanager
async def hold_token_lock(*key: str) -> AsyncIterator[None]:
    """Hold the lock for `key`, which excludes other tasks and processes. The kernel releases it if the holder dies."""
    from filelock import AsyncFileLock

    async with AsyncExitStack() as stack:
        try:
            path = _path_for_key(key, ".lock")
            path.parent.mkdir(mode=0o700, exist_ok=True)
            await stack.enter_async_context(AsyncFileLock(path, timeout=LOCK_TIMEOUT_S, run_in_executor=False))
        except TimeoutError:
            raise CredentialsError(f"another process has been renewing this token for {LOCK_TIMEOUT_S} s.") from None
        except OSError as error:
            raise CredentialsError(f"tokens cannot be stored: {error}. Set TOOLVET_STATE_DIR to a folder.") from None
        yield


def _path_for_key(key: tuple[str, ...], suffix: str) -> Path:
    return state_folder() / "tokens" / f"{sha256(msgspec.json.encode(key)).hexdigest()[:32]}{suffix}"
