"""A helper program that creates sockets in a sandbox's network namespace and passes them to toolvet.

It is a separate process because only a single-threaded process may enter a user namespace. It runs with `python -I -S`.
Each request on standard input is `KIND ADDRESS PORT`, where the kind is `tcp`, `udp`, `client` or `syn`.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
import time

_NS_GET_USERNS, _SIOCGIFFLAGS, _IFF_UP, _LOOPBACK = 0xB701, 0x8913, 1, 1
_SO_ATTACH_FILTER = 26
_NEW_ROUTE, _NEW_RULE, _DELETE_RULE = 24, 32, 33
_ACKNOWLEDGE, _REPLACE, _CREATE = 0x5, 0x100, 0x400
_ROUTE_SOURCE, _RULE_DESTINATION, _RULE_PRIORITY, _RULE_MARK, _RULE_MARK_MASK = 7, 1, 6, 10, 16
_LOOK_UP, _BLACKHOLE, _LOCAL_TABLE = 1, 6, 255
_LOCAL_ROUTE = struct.pack("8BIHHI", socket.AF_INET, 0, 0, 0, _LOCAL_TABLE, 3, 254, 2, 0, 8, 4, _LOOPBACK)
_MARK = 1
"""Marks toolvet's sockets. The sandboxed program lacks the capability to set a mark."""
# Classic BPF: skip the IP header, load the TCP flags, and keep the packet if SYN is set and ACK is not.
_ONLY_SYN = [(0xB1, 0, 0, 0), (0x50, 0, 0, 13), (0x54, 0, 0, 0x12), (0x15, 0, 1, 2), (6, 0, 0, 0xFFFF), (6, 0, 0, 0)]
CLIENT_ADDRESS = "44.128.0.254"
"""The address from which the sandboxed program connects to every address but loopback."""


def enter_namespace(pid: str) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    libc = ctypes.CDLL(None, use_errno=True)
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "cannot enter the sandbox's network")


def await_loopback() -> None:
    """Wait until bubblewrap has brought the loopback device up. bubblewrap fails if another process does so first."""
    with socket.socket() as probe:
        for _ in range(5000):
            if struct.unpack_from("16sH", fcntl.ioctl(probe, _SIOCGIFFLAGS, struct.pack("16s24x", b"lo")))[1] & _IFF_UP:
                return
            time.sleep(0.001)


def make_every_address_local() -> None:
    """Do the equivalent of `ip route add local 0.0.0.0/0 dev lo`.

    The namespace has no other device, so no packet can leave it.
    """
    _configure(_NEW_ROUTE, _CREATE, _LOCAL_ROUTE)


def drop_refusals() -> None:
    """Let only toolvet's sockets answer a connection to an outside address, and not the kernel with its refusal.

    ip rule add pref 1 to CLIENT_ADDRESS fwmark 0/1 blackhole
    ip rule add pref 2 lookup local
    ip rule del pref 0
    ip route replace local 0.0.0.0/0 dev lo src CLIENT_ADDRESS
    """
    client = socket.inet_aton(CLIENT_ADDRESS)
    unmarked = _attribute(_RULE_DESTINATION, client) + _attribute(_RULE_MARK, 0) + _attribute(_RULE_MARK_MASK, _MARK)
    _configure(_NEW_RULE, _CREATE, _rule(1, _BLACKHOLE, prefix_length=32) + unmarked)
    _configure(_NEW_RULE, _CREATE, _rule(2, _LOOK_UP, table=_LOCAL_TABLE))
    _configure(_DELETE_RULE, 0, _rule(0, _LOOK_UP, table=_LOCAL_TABLE))
    _configure(_NEW_ROUTE, _REPLACE, _LOCAL_ROUTE + _attribute(_ROUTE_SOURCE, client))


def _rule(priority: int, action: int, table: int = 0, prefix_length: int = 0) -> bytes:
    header = struct.pack("8BI", socket.AF_INET, prefix_length, 0, 0, table, 0, 0, action, 0)
    return header + _attribute(_RULE_PRIORITY, priority)


def _attribute(kind: int, value: int | bytes) -> bytes:
    return struct.pack("HH", 8, kind) + (struct.pack("I", value) if isinstance(value, int) else value)


def _configure(command: int, flags: int, payload: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(payload), command, flags | _ACKNOWLEDGE, 1, 0) + payload)
        if error := -struct.unpack_from("i", netlink.recv(1024), 16)[0]:
            raise OSError(error, "cannot add a route in the sandbox's network")


def create_socket(kind: str, address: str, port: int) -> socket.socket:
    if kind == "syn":
        return _create_syn_socket()
    sock = socket.socket(type=socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, _MARK)
    if kind != "client":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == "tcp")
        sock.bind((address, port))
    if kind == "tcp":
        sock.listen()
    return sock


def _create_syn_socket() -> socket.socket:
    """Return a raw socket that receives each packet that opens a TCP connection, and can send it again."""
    sock = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_TCP)
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_HDRINCL, 1)
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _ONLY_SYN))
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(_ONLY_SYN), ctypes.addressof(program)))
    drop_refusals()
    return sock


def main() -> None:
    channel = socket.socket(fileno=0)
    try:
        enter_namespace(sys.argv[1])
        await_loopback()
        make_every_address_local()
    except OSError as error:
        channel.send(str(error).encode())
        return
    while request := channel.recv(64).decode().split():
        try:
            with create_socket(request[0], request[1], int(request[2])) as sock:
                socket.send_fds(channel, [b"ok"], [sock.fileno()])
        except OSError as error:
            channel.send(str(error).encode())


if __name__ == "__main__":
    main()
