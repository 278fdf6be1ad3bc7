"""The program in an agent's `mcpServers` file: it joins its standard streams to a socket of the trial's proxy.

Every client can start a command, while not every one speaks HTTP. This one is started for each server in each
trial, so it runs with `python -I -S` and imports only what is built into the interpreter.
"""

import _socket
import _thread
import posix
import sys


def copy(source: int, sink: int) -> None:
    try:
        while chunk := posix.read(source, 1 << 16):
            while chunk:
                chunk = chunk[posix.write(sink, chunk) :]
    except OSError:  # The other end has gone, which for a relay is the same as the end of input.
        return


def main(address: str) -> None:
    # A cancel signals the agent's process group, and what the agent calls after it must still be seen. The signal
    # cannot simply be ignored, because some clients close a server with it, and then wait for the exit.
    if posix.getpgrp() != posix.getpid():
        posix.setpgid(0, 0)
    proxy = _socket.socket(_socket.AF_UNIX)
    try:
        proxy.connect(address)
    except OSError as error:
        sys.exit(f"toolvet: the trial that this server belongs to is over ({error.strerror})")

    def send() -> None:
        copy(0, proxy.fileno())
        proxy.shutdown(_socket.SHUT_WR)

    _thread.start_new_thread(send, ())
    copy(proxy.fileno(), 1)
    posix._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
