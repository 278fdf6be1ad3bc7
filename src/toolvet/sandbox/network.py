"""The network of a sandboxed program. toolvet is its name server, and every address leads to toolvet.

Each name resolves to its own address, so a connection shows which host was meant, whatever its protocol. Connections to
allowed hosts are relayed out of the sandbox. All others go to the `on_blocked` handler.
"""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from dnslib import QTYPE, RR, A, DNSError, DNSRecord

WEB_PORTS = (80, 443)
# RFC 7526 retired this range, so no real host has it, yet servers that refuse private addresses accept it.
_POOL = [f"192.88.99.{last}" for last in range(1, 255)]
_MOST_CONNECTIONS = 512


class Handlers(NamedTuple):
    """The callbacks through which a sandbox's network reports lookups and connections."""

    stranger: Callable[[socket.socket, str, int], Awaitable[None]]
    """Handles a connection to a host that is not allowed. It must close the socket."""
    looked_up: Callable[[str], None] = lambda _: None
    let_through: Callable[[str, int], None] = lambda *_: None


class Network(asyncio.DatagramProtocol):
    """Answers a sandbox's name lookups, and relays its connections or hands them to the handlers."""

    def __init__(self, hosts: Sequence[str], handlers: Handlers, served_port: int | None = None) -> None:
        """Allow connections to `hosts`. A host without a port is allowed on ports 80 and 443.

        `served_port` is a port in the sandbox that is made reachable on this machine's loopback.
        """
        self.names: dict[str, str] = {"127.0.0.1": "localhost"}
        """The host name that each address stands for."""
        self._allowed = [(name.lower(), port) for host in hosts for name, port in _with_ports(host)]
        self._handlers = handlers
        self._served_port = served_port
        self._addresses: dict[str, str] = {}
        self._turn = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners: list[asyncio.Task[None]] = []
        self._resolver: asyncio.DatagramTransport | None = None
        self._asking = asyncio.Lock()

    @property
    def alive(self) -> bool:
        resolves = self._resolver is not None and not self._resolver.is_closing()
        return resolves and not any(listener.done() for listener in self._listeners)

    async def attach(self, pid: int) -> None:
        """Start serving in the network namespace of the process `pid`."""
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("netns.py")), str(pid)]
            self._maker = subprocess.Popen(
                program, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        self._spawn(self._keep_maker())
        self._resolver, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: self, sock=await self._socket("udp", 53)
        )
        for port in {*WEB_PORTS, *(port for _, port in self._allowed)} - {self._served_port}:
            self._listeners.append(self._spawn(self._accept(await self._socket("tcp", port), self._outwards)))
        if self._served_port:
            self._spawn(self._publish(self._served_port))

    async def close(self) -> None:
        if self._resolver:
            self._resolver.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def datagram_received(self, data: bytes, addr: tuple[str | Any, int]) -> None:
        with suppress(DNSError):
            question = DNSRecord.parse(data)
            name, reply = str(question.q.qname).rstrip("."), question.reply()
            self._handlers.looked_up(name)
            if question.q.qtype == QTYPE.A:
                reply.add_answer(RR(question.q.qname, rdata=A(self._address_of(name.lower()))))
            assert self._resolver
            self._resolver.sendto(reply.pack(), addr)

    def _address_of(self, name: str) -> str:
        if name not in self._addresses:
            address, self._turn = _POOL[self._turn % len(_POOL)], self._turn + 1
            self._addresses.pop(self.names.get(address, ""), None)
            self._addresses[name], self.names[address] = address, name
        return self._addresses[name]

    async def _keep_maker(self) -> None:
        try:
            await asyncio.Future()
        finally:
            self._maker.kill()
            self._maker.wait()
            self._channel.close()

    async def _socket(self, kind: str, port: int = 0) -> socket.socket:
        async with self._asking:
            with suppress(BrokenPipeError):  # If the helper has exited, its error message can still be read.
                self._channel.send(f"{kind} {port}".encode())
            await readable(self._channel)
            said, descriptors, _, _ = socket.recv_fds(self._channel, 1024, 1, socket.MSG_CMSG_CLOEXEC)
        if not descriptors:
            raise OSError(f"the sandbox's network cannot be set up: {said.decode(errors='replace')}")
        made = socket.socket(fileno=descriptors[0])
        made.setblocking(False)
        return made

    async def _accept(
        self, listener: socket.socket, take: Callable[[socket.socket], Coroutine[Any, Any, None]]
    ) -> None:
        with listener:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                if len(self._tasks) < _MOST_CONNECTIONS:
                    self._spawn(take(connection))
                else:
                    connection.close()

    async def _outwards(self, connection: socket.socket) -> None:
        address, port = connection.getsockname()
        host = self.names.get(address, address)
        allowed = any(its == port and (fnmatchcase(host, name) or name == address) for name, its in self._allowed)
        with suppress(OSError):
            if not allowed:
                await self._handlers.stranger(connection, host, port)
                return
            self._handlers.let_through(host, port)
            with connection, await _dial(host, port) as outside:
                await _splice(connection, outside)

    async def _publish(self, port: int) -> None:
        """Forward a port of this machine's loopback into the sandbox.

        The port opens only once the server listens, because the client takes an open port to mean a ready server.
        """
        while (probe := await self._into_sandbox(port)) is None:
            await asyncio.sleep(0.05)
        probe.close()
        listener = socket.create_server(("127.0.0.1", port))
        listener.setblocking(False)
        await self._accept(listener, self._inwards)

    async def _inwards(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            if inside := await self._into_sandbox(connection.getsockname()[1]):
                with inside:
                    await _splice(connection, inside)

    async def _into_sandbox(self, port: int) -> socket.socket | None:
        return await _connected(await self._socket("client"), ("127.0.0.1", port))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def readable(source: socket.socket | int) -> None:
    """Wait until a socket or descriptor has something to read."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    descriptor = source if isinstance(source, int) else source.fileno()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _with_ports(host: str) -> list[tuple[str, int]]:
    name, _, port = host.partition(":")
    return [(name, int(port))] if port else [(name, each) for each in WEB_PORTS]


async def _dial(host: str, port: int) -> socket.socket:
    for family, kind, _, _, address in await asyncio.get_running_loop().getaddrinfo(
        host, port, type=socket.SOCK_STREAM
    ):
        if connection := await _connected(socket.socket(family, kind), address):
            return connection
    raise OSError(f"cannot reach {host}")


async def _connected(client: socket.socket, address: Any) -> socket.socket | None:
    client.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(client, address)
    except OSError:
        client.close()
        return None
    return client


async def _splice(one: socket.socket, other: socket.socket) -> None:
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := await loop.sock_recv(source, 1 << 16):
                await loop.sock_sendall(sink, chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    await asyncio.gather(copy(one, other), copy(other, one))
