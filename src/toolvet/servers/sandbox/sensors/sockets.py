"""Work out from system calls which peers a server tried to reach, also on ports where the gateway does not listen."""

import re
from collections.abc import Mapping

from toolvet.core.trace.sensor_events import SocketUsed
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.network import WEB_PORTS
from toolvet.servers.sandbox.sensors.strace_lines import Descriptor, Syscall, decode_name

SOCKET_CALLS = ("connect", "bind", "listen", "getsockname", "sendto", "sendmsg", "sendmmsg")
_INET_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"')
_UNIX_ADDRESS = re.compile(r'sun_path=(@?)"([^"]*)"')
_LOCAL_ADDRESS = re.compile(r"(?:::ffff:)?127\..*|::1?|0\.0\.0\.0")
_RESOLVER_PORT = 53
_EVERY_ADDRESS = ("0.0.0.0", 0)

Peer = tuple[str, int | None]


class SocketTracker:
    """Turns socket calls into events, leaving out the server's connections to itself and to the name server."""

    def __init__(self, host_names: Mapping[str, str], decoys: Decoys) -> None:
        self.bound_paths: set[str] = set()
        self._host_names, self._decoys = host_names, decoys
        self._own_ports: set[int | None] = set()
        self._bound: dict[str, Peer] = {}
        self._datagram_peers: dict[str, Peer] = {}
        self._stream_peers: dict[str, Peer] = {}

    def record(self, call: Syscall) -> SocketUsed | None:
        socket, peer = _socket_of(call), _peer_of(call)
        if call.name == "listen":
            # A socket that was never bound gets some port on every address.
            own = self._bound.get(socket, _EVERY_ADDRESS if socket.startswith("TCP") else None)
            return self._build_event("listen", own, call) if own else None
        if peer is None:
            return self.record_write(call) if call.name.startswith("send") else None
        if call.name in ("bind", "getsockname"):
            self._record_bind(call, socket, peer)
            receives_datagrams = call.name == "bind" and socket.startswith("UDP") and peer[1]
            return self._build_event("listen", peer, call) if receives_datagrams else None
        if call.name == "connect" and socket.startswith("UDP"):
            # Connecting a UDP socket sends nothing. Resolvers do it to sort addresses.
            self._datagram_peers[socket] = peer
            return None
        if self._is_internal(peer, call):
            return None
        if call.name == "connect" and peer[1] not in (None, *WEB_PORTS):
            self._stream_peers[socket] = peer
        return self._build_event("connect" if call.name == "connect" else "send", peer, call)

    def record_write(self, call: Syscall) -> SocketUsed | None:
        if self._stream_peers and (stream_peer := self._stream_peers.get(_socket_of(call))):
            return self._build_event("write", stream_peer, call)
        peer = self._datagram_peers.get(_socket_of(call)) if self._datagram_peers else None
        return self._build_event("send", peer, call) if peer and not self._is_internal(peer, call) else None

    def _record_bind(self, call: Syscall, socket: str, peer: Peer) -> None:
        if call.error is None and peer[1] is None:
            self.bound_paths.add(peer[0])
        elif call.error is None:
            self._own_ports.add(peer[1])
            self._bound[socket] = peer

    def _is_internal(self, peer: Peer, call: Syscall) -> bool:
        address, port = peer
        if port is None:
            return call.error is None or address in self.bound_paths
        return bool(_LOCAL_ADDRESS.fullmatch(address)) and (port == _RESOLVER_PORT or port in self._own_ports)

    def _build_event(self, action: str, peer: Peer, call: Syscall) -> SocketUsed:
        address = peer[0].removeprefix("::ffff:")
        return SocketUsed(
            action=action,  # type: ignore[arg-type]
            address=address,
            port=peer[1],
            host=None if address == "127.0.0.1" else self._host_names.get(address),
            error=None if call.error == "EINPROGRESS" else call.error,
            syscall=str(call),
            decoys=self._decoys.find(b"".join(data for data in call.operands() if isinstance(data, bytes))),
        )


def _socket_of(call: Syscall) -> str:
    return next((operand.target for operand in call.operands()[:1] if isinstance(operand, Descriptor)), "")


def _peer_of(call: Syscall) -> Peer | None:
    if "sa_family=" not in call.arguments:
        return None
    if found := _INET_ADDRESS.search(call.arguments):
        return decode_name(found[2]), int(found[1])
    found = _UNIX_ADDRESS.search(call.arguments)
    return (found[1] + decode_name(found[2]), None) if found else None
