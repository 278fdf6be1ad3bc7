"""A helper program that creates sockets in a sandbox's network namespace and passes them to toolvet.

It is a separate process because only a single-threaded process may enter a user namespace. It runs with `python -I -S`.
Each request on standard input is `tcp PORT`, `udp PORT` or `client 0`.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
import time

_NS_GET_USERNS, _SIOCGIFFLAGS, _IFF_UP, _LOOPBACK = 0xB701, 0x8913, 1, 1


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
    route = struct.pack("8BI", socket.AF_INET, 0, 0, 0, 255, 3, 254, 2, 0) + struct.pack("HHI", 8, 4, _LOOPBACK)
    new_route, create_and_acknowledge = 24, 0x405
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(route), new_route, create_and_acknowledge, 1, 0) + route)
        if error := -struct.unpack_from("i", netlink.recv(1024), 16)[0]:
            raise OSError(error, "cannot add a route in the sandbox's network")


def create_socket(kind: str, port: int) -> socket.socket:
    if kind == "tcp":
        return socket.create_server(("0.0.0.0", port))
    sock = socket.socket(type=socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
    if kind == "udp":
        sock.bind(("0.0.0.0", port))
    return sock


def main() -> None:
    channel = socket.socket(fileno=0)
    try:
        enter_namespace(sys.argv[1])
        await_loopback()
        make_every_address_local()
        while request := channel.recv(64).decode().split():
            with create_socket(request[0], int(request[1])) as sock:
                socket.send_fds(channel, [b"ok"], [sock.fileno()])
    except OSError as error:
        channel.send(str(error).encode())


if __name__ == "__main__":
    main()
