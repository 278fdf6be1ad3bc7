"""Get tokens by running a command that the user configured, such as a cloud provider's command line."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

import msgspec

from toolvet.config import Target
from toolvet.process import Command, Stdio, launch
from toolvet.text import one_line
from toolvet.transport.oauth.credentials import CredentialsError, Refusal, usable
from toolvet.transport.oauth.renewing import Renewing
from toolvet.transport.oauth.store import locked
from toolvet.transport.oauth.tokens import Token
from toolvet.wire import as_object

MAX_OUTPUT_BYTES = 2**16
_TOKEN_MEMBERS = ("access_token", "accessToken", "token")


class TokenCommand(Renewing):
    def __init__(self, target: Target, argv: Sequence[str]) -> None:
        super().__init__(target)
        # Unlike a server, this command is trusted, and it needs the whole environment to find the user's account.
        self._command = Command(argv, dict(os.environ), target.folder)
        self._name = f'the token command "{one_line(argv[0])}"'

    async def _obtain(self, refusal: Refusal | None) -> Token:
        # Runs must not overlap, because the command may use a single-use refresh token of its own.
        async with locked("command", *self._command.argv):
            printed = await self._run()
        document = {}
        with suppress(ValueError, RecursionError):
            document = as_object(msgspec.json.decode(printed))
        value = next((document[key] for key in _TOKEN_MEMBERS if document.get(key)), "") if document else printed
        return Token.issued(usable(str(value), self._name), document.get("expires_in"), time.time())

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
                last_line = _end_of(stderr).strip().rpartition("\n")[2]
                raise CredentialsError(f"{self._name} exited with code {code}. {one_line(last_line)}".strip())
            if stdout.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES:
                raise CredentialsError(f"{self._name} printed more than the limit of {MAX_OUTPUT_BYTES // 1024} KiB.")
            return _end_of(stdout)


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
    return file.read().decode("utf-8-sig", errors="replace")
