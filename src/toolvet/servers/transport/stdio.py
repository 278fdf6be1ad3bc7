"""The stdio client, which starts a server process and exchanges one message per line with it."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from toolvet.core.process import Command, Launcher, Stdio
from toolvet.core.timeouts import wait_for
from toolvet.core.wire import Cause, Delivered, Incoming, Message, MessageKind, NotSent, Outcome
from toolvet.core.wire.framing import FrameTooLargeError, LineFramer, as_line
from toolvet.servers.transport.duplex import DuplexEndpoint
from toolvet.servers.transport.server_process import LaunchError, ServerChildProcess

EXIT_GRACE_S = 1.0
_READY_POLL_S = 0.002


class _StdinFlowControl(asyncio.BaseProtocol):
    """Tracks whether the pipe to the server's stdin can take more data."""

    def __init__(self) -> None:
        self.writable = asyncio.Event()
        self.writable.set()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.writable.set()


class StdioEndpoint(DuplexEndpoint, asyncio.Protocol):
    transport = "stdio"

    def __init__(self, command: Command, launcher: Launcher, on_stderr: Callable[[bytes], None] | None) -> None:
        super().__init__()
        self._command = command
        self._launcher = launcher
        self._server = ServerChildProcess(on_stderr)
        self._running = False
        self._flow = _StdinFlowControl()
        self._framer = LineFramer()
        self._backlog: deque[Message] = deque()
        self._backlog_task: asyncio.Task[None] | None = None
        self._output_ended = asyncio.Event()

    def stderr_tail(self) -> str:
        return self._server.stderr_tail()

    def take_stderr(self) -> str:
        return self._server.take_stderr()

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming
        loop = asyncio.get_running_loop()
        (stdin_read, stdin_write), (stdout_read, stdout_write) = os.pipe(), os.pipe()
        self._stdin_pipe = stdin_write
        try:
            self._stdin, _ = await loop.connect_write_pipe(lambda: self._flow, os.fdopen(stdin_write, "wb", 0))
            self._stdout, _ = await loop.connect_read_pipe(lambda: self, os.fdopen(stdout_read, "rb", 0))
            await self._server.start(self._command, self._launcher, Stdio(stdin_read, stdout_write))
        except LaunchError as error:
            self._fail(Cause.UNREACHABLE, str(error))
        else:
            self._running = True
            self._spawn(self._watch_process())
            self._spawn(self._on_exit())
        finally:
            os.close(stdin_read)
            os.close(stdout_write)

    async def wait_until_reading(self) -> None:
        """Wait until the server reads its input, or has exited.

        A request would do harm here, because the first one fixes the era of the connection. So the server gets one
        space, which JSON allows before its first message.
        """
        if self._running and not self._stdin.is_closing():
            self._stdin.write(b" ")
            while not (self.closed or self._stdin.is_closing()) and self._unread_bytes():
                await asyncio.sleep(_READY_POLL_S)

    def _unread_bytes(self) -> int:
        import fcntl
        import termios

        waiting = fcntl.ioctl(self._stdin_pipe, termios.FIONREAD, bytes(4))
        return int.from_bytes(waiting, sys.byteorder) + self._stdin.get_write_buffer_size()

    async def close(self) -> None:
        """Close the server's stdin first, as the specification asks, and send signals if it does not exit."""
        self._fail(Cause.CLOSED, "the connection was closed")
        running, self._running = self._running, False
        if not running:
            return
        try:
            self._stdin.close()
            with suppress(TimeoutError):
                await wait_for(self._server.process.wait(), EXIT_GRACE_S)
        finally:
            self._stdout.close()
            await self._server.stop()
            await self._cancel_tasks()

    async def _transmit(self, message: Message) -> Outcome:
        while not self._flow.writable.is_set():
            await self._flow.writable.wait()
        if self._stdin.is_closing():
            return NotSent(*self._failure or (Cause.CLOSED, await self._server.exit_reason()))
        self._stdin.write(as_line(message.raw))
        return Delivered()

    def _transmit_soon(self, message: Message) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(as_line(message.raw))

    def data_received(self, data: bytes) -> None:
        try:
            lines = self._framer.feed(data)
        except FrameTooLargeError as error:
            self._fail(Cause.LIMIT, str(error))
            self._stdout.close()
            return
        for line in lines:
            if line and not line.isspace():
                self._on_message(Message.parse(line))

    def connection_lost(self, exc: Exception | None) -> None:
        if (unfinished := self._framer.finish()).strip() and not self._failure:
            self._on_message(Message.parse(unfinished))
        self._output_ended.set()

    def _on_message(self, message: Message) -> None:
        # Nearly every message is a reply with no backlog ahead of it, and that needs no task.
        if (
            self._backlog_task is None
            and message.kind is MessageKind.RESPONSE
            and self._resolve_request(message, message.id)
        ):
            return
        self._backlog.append(message)
        if self._backlog_task is None:
            self._backlog_task = self._spawn(self._drain_backlog())

    async def _drain_backlog(self) -> None:
        if not self._stdout.is_closing():
            self._stdout.pause_reading()
        try:
            while self._backlog:
                await self._receive(self._backlog.popleft())
        finally:
            self._backlog_task = None
            if not self._stdout.is_closing():
                self._stdout.resume_reading()

    async def _watch_process(self) -> None:
        """Treat stdout as ended soon after the server exits, because a daemon that it started may keep it open."""
        await self._server.process.wait()
        await asyncio.sleep(EXIT_GRACE_S)
        while self._backlog_task:
            await asyncio.sleep(EXIT_GRACE_S)
        self._output_ended.set()

    async def _on_exit(self) -> None:
        await self._output_ended.wait()
        if self._backlog_task:
            await asyncio.wait([self._backlog_task])
        self._fail(Cause.CLOSED, await self._server.exit_reason())
