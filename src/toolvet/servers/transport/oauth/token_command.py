"""Get tokens by running a command that the user configured, such as a cloud provider's command line."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

import msgspec

from toolvet.config import Target
from toolvet.core.process import Command, Stdio, launch
from toolvet.core.text import one_line
from toolvet.core.wire import as_object
from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError, normalize_token
from toolvet.servers.transport.oauth.renewing import RenewingCredentials
from toolvet.servers.transport.oauth.store import hold_token_lock
from toolvet.servers.transport.oauth.tokens import AccessToken

MAX_OUTPUT_BYTES = 2**16
_TOKEN_KEYS = ("access_token", "accessToken", "token")


class TokenCommand(RenewingCredentials):
    """Credentials whose token is what the user's command prints."""

    def __init__(self, target: Target, argv: Sequence[str]) -> None:
        super().__init__(target)
        # Unlike a server, this command is trusted, and it needs the whole environment to find the user's account.
        self._command = Command(argv, dict(os.environ), target.folder)
        self._name = f'the token command "{one_line(argv[0])}"'

    async def _obtain_token(self, refusal: AuthRefusal | None) -> AccessToken:
        # Runs must not overlap, because the command may use a single-use refresh token of its own.
        async with hold_token_lock("command", *self._command.argv):
            output = await self._run()
        document = {}
        with suppress(ValueError, RecursionError):
            document = as_object(msgspec.json.decode(output))
        value = next((document[key] for key in _TOKEN_KEYS if document.get(key)), "") if document else output
        return AccessToken.from_response(
            normalize_token(str(value), self._name), document.get("expires_in"), time.time()
        )

    async def _run(self) -> str:
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            try:
                process = await launch(self._command, Stdio(stdout=stdout.fileno(), stderr=stderr.fileno()))
            except OSError as error:
                raise CredentialsError(f"{self._name} did not start: {error.strerror}.") from None
            try:
                code = await process.wait()
            finally:
                await process.stop()
            if code != 0:
                last_line = _read_tail(stderr).strip().rpartition("\n")[2]
                raise CredentialsError(f"{self._name} exited with code {code}. {one_line(last_line)}".strip())
            if stdout.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES:
                raise CredentialsError(f"{self._name} printed more than the limit of {MAX_OUTPUT_BYTES // 1024} KiB.")
            return _read_tail(stdout)


def _read_tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
    return file.read().decode("utf-8-sig", errors="replace")
