"""The network of a sandboxed program. toolvet is its name server, and every address leads to toolvet.

Each name resolves to its own address, so a connection shows which host was meant, whatever its protocol. Connections to
allowed hosts go to the `on_allowed` handler, and all others to `on_blocked`. An outside address is served on any port.
Loopback is served only on the web ports and on those that are asked for, since the program may listen there itself.
"""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from dnslib import QTYPE, RR, SRV, A, DNSError, DNSRecord

from toolvet.core.markers import PRIVATE_HOST
from toolvet.servers.http_messages import canonical_host
from toolvet.servers.sandbox.any_port import SynPacket

WEB_PORTS = (80, 443)
# AMPRNet keeps this range for tests and never routes it, yet servers that refuse private addresses accept it.
_ADDRESS_POOL = [f"44.128.0.{last}" for last in range(1, 254)]
_PRIVATE_ADDRESS_POOL = [f"10.251.251.{last}" for last in range(1, 254)]
_MAX_CONNECTIONS = 512
_MAX_LISTENERS = 128
_EVERY_ADDRESS = "0.0.0.0"
_MONGODB_SERVICE, _MONGODB_PORT = "_mongodb._tcp.", 27017

ConnectionHandler = Callable[[socket.socket, str, int], Awaitable[None]]
"""Gets a connection with the host and port that it was meant for. It must close the socket."""


async def relay_to_host(connection: socket.socket, host: str, port: int) -> None:
    """Pass a connection's bytes to the real host and back."""
    with connection, await _connect_to_host(host, port) as outside:
        await _relay(connection, outside)


class NetworkHandlers(NamedTuple):
    """The callbacks through which a sandbox's network reports lookups and connections."""

    on_blocked: ConnectionHandler
    on_lookup: Callable[[str], None] = lambda _: None
    on_allowed: ConnectionHandler = relay_to_host
    on_overload: Callable[[str], None] = lambda _: None
    """Gets the reason when a connection is not served because the program has opened too many."""


class Network(asyncio.DatagramProtocol):
    """Answers a sandbox's name lookups, and relays its connections or hands them to the handlers."""

    def __init__(
        self,
        hosts: Sequence[str],
        handlers: NetworkHandlers,
        served_port: int | None = None,
        loopback_ports: Collection[int] = (),
    ) -> None:
        """Allow connections to `hosts`. A host without a port is allowed on ports 80 and 443.

        `served_port` is a port in the sandbox that is made reachable on this machine's loopback. toolvet listens on
        the sandbox's `loopback_ports`.
        """
        self.host_names: dict[str, str] = {"127.0.0.1": "localhost"}
        """The host name that each address stands for."""
        self._allowed = [(name.lower(), port) for host in hosts for name, port in _expand_ports(host)]
        self.keeps_private_hosts_private = False
        """Whether a name that only a pattern allows gets a private address if it really has one.

        A server that refuses private addresses then still does so, as it would without toolvet.
        """
        self._handlers = handlers
        self._served_port = served_port
        self._ports = {*WEB_PORTS, *loopback_ports, *(port for _, port in self._allowed)} - {served_port or 0}
        self._listening: set[tuple[str, int]] = set()
        self._addresses: dict[str, str] = {}
        self._next_address = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners: list[asyncio.Task[None]] = []
        self._resolver: asyncio.DatagramTransport | None = None
        self._helper_lock = asyncio.Lock()

    @property
    def alive(self) -> bool:
        resolves = self._resolver is not None and not self._resolver.is_closing()
        return resolves and not any(listener.done() for listener in self._listeners)

    async def attach(self, pid: int) -> None:
        """Start serving in the network namespace of the process `pid`."""
        self.pid = pid
        self._helper_socket, helper_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with helper_end:
            program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("netns.py")), str(pid)]
            self._helper = subprocess.Popen(
                program, stdin=helper_end.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        self._spawn(self._stop_helper_on_cancel())
        self._resolver, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: self, sock=await self._create_socket("udp", 53)
        )
        for port in self._ports:
            await self.listen(port)
        # On a kernel without routing rules, other ports are refused. The system call sensor still sees the attempt.
        with suppress(OSError):
            self._listeners.append(self._spawn(self._listen_on_demand(await self._create_socket("syn"))))
        if self._served_port:
            self._spawn(self._forward_port(self._served_port))

    async def listen(self, port: int, address: str = _EVERY_ADDRESS) -> None:
        """Serve a port from here on. Raises `OSError` if the program itself listens there."""
        if not self.serves(address, port):
            listener = await self._create_socket("tcp", port, address)
            self._listening.add((address, port))
            self._listeners.append(self._spawn(self._accept(listener, self._handle_outbound)))

    async def close(self) -> None:
        if self._resolver:
            self._resolver.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def datagram_received(self, data: bytes, addr: tuple[str | Any, int]) -> None:
        with suppress(DNSError):
            question = DNSRecord.parse(data)
            name = str(question.q.qname).rstrip(".").removeprefix(_MONGODB_SERVICE)
            self._handlers.on_lookup(name)
            if self.keeps_private_hosts_private and self._is_allowed_only_by_pattern(name.lower()):
                if len(self._tasks) < _MAX_CONNECTIONS:
                    self._spawn(self._answer_as_outside(question, name.lower(), addr))
            else:
                pool = _PRIVATE_ADDRESS_POOL if name.lower() == PRIVATE_HOST else _ADDRESS_POOL
                self._answer(question, name.lower(), addr, pool)

    def _is_allowed_only_by_pattern(self, name: str) -> bool:
        matching = {pattern for pattern, _ in self._allowed if fnmatchcase(name, pattern)}
        return bool(matching) and name not in matching

    async def _answer_as_outside(self, question: DNSRecord, name: str, asker: tuple[str | Any, int]) -> None:
        found: Sequence[Any] = ()
        with suppress(OSError, UnicodeError):
            found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        is_public = all(ip_address(address[0]).is_global for *_, address in found)
        self._answer(question, name, asker, _ADDRESS_POOL if is_public else _PRIVATE_ADDRESS_POOL)

    def _answer(self, question: DNSRecord, name: str, asker: tuple[str | Any, int], pool: Sequence[str]) -> None:
        reply = question.reply()
        if question.q.qtype == QTYPE.A:
            reply.add_answer(RR(question.q.qname, rdata=A(self._address_of(name, pool))))
        elif question.q.qtype == QTYPE.SRV and str(question.q.qname).startswith(_MONGODB_SERVICE):
            # This is how a `mongodb+srv://` URL finds the members of its cluster.
            reply.add_answer(RR(question.q.qname, QTYPE.SRV, rdata=SRV(port=_MONGODB_PORT, target=name)))
        assert self._resolver
        self._resolver.sendto(reply.pack(), asker)

    def _address_of(self, name: str, pool: Sequence[str]) -> str:
        if self._addresses.get(name) not in pool:
            address, self._next_address = pool[self._next_address % len(pool)], self._next_address + 1
            self._addresses.pop(self.host_names.get(address, ""), None)
            self._addresses[name], self.host_names[address] = address, name
        return self._addresses[name]

    def allows(self, address: str, port: int) -> bool:
        """Say whether a connection to this address of the sandbox goes on to the real host."""
        host = self.host_names.get(address, address)
        return any(
            open_port == port and (fnmatchcase(host, name) or name == address) for name, open_port in self._allowed
        )

    def serves(self, address: str, port: int) -> bool:
        return not self._listening.isdisjoint({(address, port), (_EVERY_ADDRESS, port)})

    async def _listen_on_demand(self, syn_socket: socket.socket) -> None:
        with syn_socket:
            while True:
                await wait_readable(syn_socket)
                with suppress(OSError):
                    packet = SynPacket(syn_socket.recv(1024))
                    address, port = packet.destination
                    if self.serves(address, port) or address.startswith("127."):
                        continue
                    if len(self._listening) >= _MAX_LISTENERS:
                        self._handlers.on_overload(f"connections to more than {_MAX_LISTENERS} ports")
                    else:
                        await self.listen(port, address)
                        syn_socket.sendto(packet.with_checksum(), (address, 0))

    async def _stop_helper_on_cancel(self) -> None:
        try:
            await asyncio.Future()
        finally:
            self._helper.kill()
            self._helper.wait()
            self._helper_socket.close()

    async def _create_socket(self, kind: str, port: int = 0, address: str = _EVERY_ADDRESS) -> socket.socket:
        async with self._helper_lock:
            with suppress(BrokenPipeError):  # If the helper has exited, its error message can still be read.
                self._helper_socket.send(f"{kind} {address} {port}".encode())
            await wait_readable(self._helper_socket)
            message, descriptors, _, _ = socket.recv_fds(self._helper_socket, 1024, 1, socket.MSG_CMSG_CLOEXEC)
        if not descriptors:
            raise OSError(f"the sandbox's network cannot be set up: {message.decode(errors='replace')}")
        sock = socket.socket(fileno=descriptors[0])
        sock.setblocking(False)
        return sock

    async def _accept(
        self, listener: socket.socket, handle: Callable[[socket.socket], Coroutine[Any, Any, None]]
    ) -> None:
        with listener:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                if len(self._tasks) < _MAX_CONNECTIONS:
                    self._spawn(handle(connection))
                else:
                    connection.close()
                    self._handlers.on_overload(f"more than {_MAX_CONNECTIONS} connections at once")

    async def _handle_outbound(self, connection: socket.socket) -> None:
        address, port = connection.getsockname()
        host = self.host_names.get(address, address)
        allowed = self.allows(address, port)
        with suppress(OSError):
            await (self._handlers.on_allowed if allowed else self._handlers.on_blocked)(connection, host, port)

    async def _forward_port(self, port: int) -> None:
        """Forward a port of this machine's loopback into the sandbox.

        The port opens only once the server listens, because the client takes an open port to mean a ready server.
        """
        while (probe := await self._connect_inside(port)) is None:
            await asyncio.sleep(0.05)
        probe.close()
        listener = socket.create_server(("127.0.0.1", port))
        listener.setblocking(False)
        await self._accept(listener, self._handle_inbound)

    async def _handle_inbound(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            if inside := await self._connect_inside(connection.getsockname()[1]):
                with inside:
                    await _relay(connection, inside)

    async def _connect_inside(self, port: int) -> socket.socket | None:
        return await _try_connect(await self._create_socket("client"), ("127.0.0.1", port))

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def wait_readable(source: socket.socket | int) -> None:
    """Wait until a socket or descriptor has something to read."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    descriptor = source if isinstance(source, int) else source.fileno()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def host_addresses(hosts: Iterable[str]) -> list[str]:
    """Return the `host:port` patterns that some entries of `sandbox.hosts` stand for."""
    return [f"{canonical_host(name)}:{port}" for host in hosts for name, port in _expand_ports(host)]


def _expand_ports(host: str) -> list[tuple[str, int]]:
    name, _, port = host.partition(":")
    return [(name, int(port))] if port else [(name, web_port) for web_port in WEB_PORTS]


async def _connect_to_host(host: str, port: int) -> socket.socket:
    for family, kind, _, _, address in await asyncio.get_running_loop().getaddrinfo(
        host, port, type=socket.SOCK_STREAM
    ):
        if connection := await _try_connect(socket.socket(family, kind), address):
            return connection
    raise OSError(f"cannot reach {host}")


async def _try_connect(client: socket.socket, address: Any) -> socket.socket | None:
    client.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(client, address)
    except OSError:
        client.close()
        return None
    return client


async def _relay(one: socket.socket, other: socket.socket) -> None:
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := await loop.sock_recv(source, 1 << 16):
                await loop.sock_sendall(sink, chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    await asyncio.gather(copy(one, other), copy(other, one))
