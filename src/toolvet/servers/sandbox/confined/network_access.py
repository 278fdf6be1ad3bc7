"""How a confined program reaches its approved hosts when its requests are not checked."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolvet.servers.sandbox.mounts import trusted_certificates
from toolvet.servers.sandbox.network import relay_to_host


class NetworkAccess:
    """Passes connections on unread, and leaves the program its real secrets. `CheckedAccess` does neither."""

    async def serve(self, client: socket.socket, host: str, port: int) -> None:
        await relay_to_host(client, host, port)

    def certificates(self) -> bytes:
        """Return the authorities that the program trusts."""
        return trusted_certificates()

    def adapt_arguments(self, argv: Sequence[str]) -> list[str]:
        return list(argv)

    def adapt_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return dict(env)

    def exposes_key(self, file: Path) -> bool:
        """Tell whether a file holds a key that is kept from the program."""
        return False
