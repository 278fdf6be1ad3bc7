"""Give one run of a confined server decoys for its keys, and take its connections to the approved hosts."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolvet.servers.keys.keyring import ARGUMENT, Keyring
from toolvet.servers.sandbox.authorities import read_authorities, without_authority_variables
from toolvet.servers.sandbox.confined.network_access import NetworkAccess
from toolvet.servers.sandbox.confined.requests.connection import serve_connection
from toolvet.servers.sandbox.confined.requests.gate import RequestGate
from toolvet.servers.sandbox.http_listener import certificate_authority


class CheckedAccess(NetworkAccess):
    """Has `gate` decide each HTTP request. `authorities` are the user's own files of certificate authorities."""

    def __init__(self, gate: RequestGate, keyring: Keyring, authorities: tuple[Path, ...]) -> None:
        self._gate, self._keyring, self._authorities = gate, keyring, authorities

    async def serve(self, client: socket.socket, host: str, port: int) -> None:
        if self._gate.passes_unread(host, port):
            await super().serve(client, host, port)
        else:
            await serve_connection(client, host, port, self._gate, self._keyring, self._authorities)

    def certificates(self) -> bytes:
        return certificate_authority().cert_pem.bytes() + super().certificates() + read_authorities(self._authorities)

    def adapt_arguments(self, argv: Sequence[str]) -> list[str]:
        return [argv[0], *(self._keyring.with_decoys(ARGUMENT, word) for word in argv[1:])]

    def adapt_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        variables = without_authority_variables(env).items()
        return {name: self._keyring.with_decoys(name, value) for name, value in variables}

    def exposes_key(self, file: Path) -> bool:
        return file.is_file() and self._keyring.holds_key(file.read_bytes())
