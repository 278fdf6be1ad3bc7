"""Learn which port a sandboxed program connects to before the kernel refuses it, so that toolvet can listen there.

In the sandbox's network, only toolvet's own sockets can answer a connection to an outside address (see `netns`), so the
kernel's refusal is dropped and the client keeps waiting. A raw socket shows toolvet the SYN packet that opens the
connection. toolvet listens on its port and sends the packet again, which spares the client a second of waiting.
"""

import socket
import struct
from typing import NamedTuple

_CHECKSUM_OFFSET = 16


class SynPacket(NamedTuple):
    """The IPv4 packet that opens a TCP connection."""

    data: bytes

    @property
    def destination(self) -> tuple[str, int]:
        return socket.inet_ntoa(self.data[16:20]), int.from_bytes(self._segment[2:4])

    @property
    def _header(self) -> bytes:
        return self.data[: (self.data[0] & 0xF) * 4]

    @property
    def _segment(self) -> bytes:
        return self.data[len(self._header) :]

    def with_checksum(self) -> bytes:
        """Return the packet ready to be sent again. The loopback device leaves TCP checksums unfinished."""
        before, after = self._segment[:_CHECKSUM_OFFSET], self._segment[_CHECKSUM_OFFSET + 2 :]
        summed = self.data[12:20] + struct.pack("!HH", socket.IPPROTO_TCP, len(self._segment)) + before + after
        checksum = -int.from_bytes(summed + b"\0" * (len(summed) % 2)) % 0xFFFF
        return self._header + before + checksum.to_bytes(2) + after
