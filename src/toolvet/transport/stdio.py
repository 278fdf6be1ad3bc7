"""The stdio client, which starts a server process and exchanges one message per line with it."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from toolvet.process import Command, Launcher, Stdio
from toolvet.transport.child import Child, LaunchError
from toolvet.transport.duplex import DuplexEndpoint
from toolvet.wire import Cause, Delivered, Incoming, Kind, Message, NotSent, Outcome
from toolvet.wire.framing import FrameTooLargeError, LineFramer, as_line

EXIT_GRACE_S = 1.0


class _Input(asyncio.BaseProtocol):
    """Tracks whether the pipe to the server's stdin can take more data."""

    def __init__(self) -> None:
        self.has_room = asyncio.Event()
        self.has_room.set()

    def pause_writing(self) -> None:
        self.has_room.clear()

    def resume_writing(self) -> None:
        self.has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_room.set()


class StdioEndpoint(DuplexEndpoint, asyncio.Protocol):
    transport = "stdio"

    def __init__(self, command: Command, launcher: Launcher, on_stderr: Callable[[bytes], None] | None) -> None:
        super().__init__()
        self._command = command
        self._launcher = launcher
        self._child = Child(on_stderr)
        self._running = False
        self._input = _Input()
        self._framer = LineFramer()
        self._backlog: deque[Message] = deque()
        self._working: asyncio.Task[None] | None = None
        self._output_ended = asyncio.Event()

    def last_words(self) -> str:
        return self._child.last_words()

    async def open(self, incoming: Incoming) -> None:
        self._incoming = incoming
        loop = asyncio.get_running_loop()
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        try:
            self._stdin, _ = await loop.connect_write_pipe(lambda: self._input, os.fdopen(our_output, "wb", 0))
            self._stdout, _ = await loop.connect_read_pipe(lambda: self, os.fdopen(our_input, "rb", 0))
            await self._child.start(self._command, self._launcher, Stdio(their_input, their_output))
        except LaunchError as error:
            self._fail(Cause.UNREACHABLE, str(error))
        else:
            self._running = True
            self._spawn(self._notice_exit())
            self._spawn(self._mourn())
        finally:
            os.close(their_input)
            os.close(their_output)

    async def close(self) -> None:
        """Close the server's stdin first, as the specification asks, and send signals if it does not exit."""
        self._fail(Cause.CLOSED, "the connection was closed")
        running, self._running = self._running, False
        if not running:
            return
        try:
            self._stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._child.process.wait(), EXIT_GRACE_S)
        finally:
            self._stdout.close()
            await self._child.stop()
            await self._end_tasks()

    async def _transmit(self, message: Message) -> Outcome:
        while not self._input.has_room.is_set():
            await self._input.has_room.wait()
        if self._stdin.is_closing():
            return NotSent(*self._failure or (Cause.CLOSED, await self._child.obituary()))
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
                self._arrived(Message.parse(line))

    def connection_lost(self, exc: Exception | None) -> None:
        if (unfinished := self._framer.finish()).strip() and not self._failure:
            self._arrived(Message.parse(unfinished))
        self._output_ended.set()

    def _arrived(self, message: Message) -> None:
        # Nearly every message is a reply with no backlog ahead of it, and that needs no task.
        if self._working is None and message.kind is Kind.RESPONSE and self._settle(message, message.id):
            return
        self._backlog.append(message)
        if self._working is None:
            self._working = self._spawn(self._work_off_backlog())

    async def _work_off_backlog(self) -> None:
        if not self._stdout.is_closing():
            self._stdout.pause_reading()
        try:
            while self._backlog:
                await self._receive(self._backlog.popleft())
        finally:
            self._working = None
            if not self._stdout.is_closing():
                self._stdout.resume_reading()

    async def _notice_exit(self) -> None:
        """Treat stdout as ended soon after the server exits, because a daemon that it started may keep it open."""
        await self._child.process.wait()
        await asyncio.sleep(EXIT_GRACE_S)
        while self._working:
            await asyncio.sleep(EXIT_GRACE_S)
        self._output_ended.set()

    async def _mourn(self) -> None:
        await self._output_ended.wait()
        if self._working:
            await asyncio.wait([self._working])
        self._fail(Cause.CLOSED, await self._child.obituary())
