"""Run the supervisor beside a confined server, and turn its messages into refusals."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from toolvet.servers.sandbox.confined.file_system import ConfinedFileSystem
from toolvet.servers.sandbox.confined.refusal import Refusal, RefusalKind
from toolvet.servers.sandbox.confined.supervisor.calls import CALLS
from toolvet.servers.sandbox.confined.supervisor.rules import SupervisorRules
from toolvet.servers.sandbox.network import Network

_BOOTSTRAP = "import sys; sys.path.append(sys.argv.pop(1)); from supervisor.main import main; main()"
_LISTENING = "0A"


class Supervision:
    """toolvet's end of the socket to one supervisor."""

    def __init__(self, files: ConfinedFileSystem, network: Network, on_refusal: Callable[[Refusal], None]) -> None:
        self._files, self._network, self._on_refusal = files, network, on_refusal
        self._channel, self.supervisor_end = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def __enter__(self) -> Self:
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel, self.drain)
        return self

    def __exit__(self, *_: object) -> None:
        self.drain()
        asyncio.get_running_loop().remove_reader(self._channel)
        self._channel.close()
        self.supervisor_end.close()

    def command(self, rules: SupervisorRules, scratch: Path) -> list[str]:
        """Return the words to put before bubblewrap's command."""
        import pyseccomp

        numbers = {name: pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in CALLS}
        (settings := scratch / "supervisor.json").write_text(json.dumps([rules, numbers]))
        libraries = [f"{name}={os.environ[name]}" for name in ["LD_LIBRARY_PATH"] if name in os.environ]
        python = ["/usr/bin/env", *libraries, sys.executable, "-I", "-S", "-c", _BOOTSTRAP]
        return [*python, str(Path(__file__).parent), str(settings), str(self.supervisor_end.fileno())]

    def drain(self) -> None:
        """Handle all that the supervisor has sent. It sends a refusal before the refused call returns."""
        with suppress(OSError):
            while message := self._channel.recv(1 << 16):
                intent, subject, hook, program = json.loads(message)
                if isinstance(subject, str):
                    self._on_refusal(Refusal(self._kind_of(intent, Path(subject), program), subject, hook))
                    continue
                peer = self._refused_peer(*subject)
                self._channel.send(b"1" if peer else b"0")
                if peer:
                    self._on_refusal(Refusal("connection", peer, hook))

    def is_left_out(self, path: str) -> bool:
        """Say whether an absolute path exists outside the sandbox and not inside. One with a link cannot be told."""
        root = f"/proc/{self._network.pid}/root"
        is_plain = os.path.lexists(path) and os.path.realpath(path) == path.rstrip("/")
        return is_plain and os.access(root, os.X_OK) and not os.path.lexists(root + path)

    def _kind_of(self, intent: str, path: Path, program: str) -> RefusalKind:
        if intent == "run":
            return "program"
        # When git cannot replace or remove a file of the working tree, it only warns, and switches the branch.
        if intent == "write" and program == "git" and ".git" not in path.parts and self._is_mounted_apart(path):
            return "git_update"
        if path in self._files.key_files:
            return "key_file"
        if any(map(path.is_relative_to, self._files.hidden)):
            return "hidden"
        if intent == "write":
            return "protected" if any(map(path.is_relative_to, self._files.protected)) else "write"
        return "read"

    def _is_mounted_apart(self, path: Path) -> bool:
        """Say whether a file that git could not change lies in a writable folder, and so has a mount of its own."""
        return bool(self._files.in_writable_folders([path]))

    def _refused_peer(self, address: str, port: int) -> str | None:
        """Return the peer as `HOST:PORT` if the connection is refused."""
        address = "127.0.0.1" if address == "::1" else address
        if self._network.allows(address, port) or port == 53:
            return None
        if ip_address(address).is_loopback and not self._is_outside_service(port):
            return None
        return f"{self._network.host_names.get(address, address)}:{port}"

    def _is_outside_service(self, port: int) -> bool:
        """Say whether a loopback port means a service of this machine, and not one that the server runs itself."""
        is_own = not self._network.serves("127.0.0.1", port) and _has_listener(str(self._network.pid), port)
        return not is_own and _has_listener("self", port)


def _has_listener(process: str, port: int) -> bool:
    tables = [Path("/proc", process, "net", name) for name in ("tcp", "tcp6")]
    rows = (line.split() for table in tables if table.exists() for line in table.read_text().splitlines())
    return any(row[3] == _LISTENING and row[1].endswith(f":{port:04X}") for row in rows)
