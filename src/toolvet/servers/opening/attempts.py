"""Repeat a start or a call that failed on a made-up answer, with a better answer each time.

Only an observed server that can reach no real host is treated so. Its files are a throw-away copy, and the sensors see
every attempt, so repeating a call can neither harm nor hide anything.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from msgspec import structs

from toolvet.core.text import one_line
from toolvet.core.trace.audit_events import CallVerdict
from toolvet.core.wire import Cause
from toolvet.servers.calls import CallRecord
from toolvet.servers.client import ClientSession, ServerError
from toolvet.servers.sandbox import Sandbox, SandboxTemplate
from toolvet.servers.sandbox.loaded_code import locate_code

MAX_STARTS = 8
_MADE_UP_ADVICE = (
    "A stand-in made up the answers of {hosts}, so the server itself may be healthy. "
    "Give the stand-in real answers with `replies` or `openapi` under `services`."
)


class Attempts:
    """Starts and calls one sandboxed server, and passes its complaints to the stand-in."""

    def __init__(self, template: SandboxTemplate, sandbox: Sandbox) -> None:
        self._template, self._sandbox = template, sandbox
        self._service = template.http_stand_in.made_up

    @asynccontextmanager
    async def connect(
        self, connect: Callable[[], AbstractAsyncContextManager[ClientSession]]
    ) -> AsyncIterator[ClientSession]:
        """Open a session. A server that checks its key at start-up may exit if it dislikes the answer."""
        self._service.begin_call("")
        async with AsyncExitStack() as stack:
            for starts_left in reversed(range(MAX_STARTS)):
                try:
                    session = await stack.enter_async_context(connect())
                    break
                except ServerError as error:
                    complaint = error.detail.replace("\n  stderr: ", "\n")
                    if not self._correct(complaint, "", starts_left > 0 and error.cause is not Cause.TIMEOUT):
                        if error.cause is Cause.CLOSED and (hosts := self._service.answered_hosts):
                            error.set_advice(_MADE_UP_ADVICE.format(hosts=one_line(", ".join(hosts))))
                        raise
            self._service.confirm()
            yield session

    async def call(
        self, session: ClientSession, tool: str, call: Callable[[], Awaitable[CallRecord]], limit: int
    ) -> CallRecord:
        """Make a call up to `limit` times, and return the record of the last attempt."""
        take_stderr: Callable[[], str] = getattr(session.channel.endpoint, "take_stderr", str)
        take_stderr()
        self._service.begin_call(tool)
        earlier: list[CallRecord] = []
        while True:
            record = structs.replace(await call(), stderr=take_stderr())
            if record.verdict in (CallVerdict.WORKED, CallVerdict.EMPTY):
                self._service.confirm()
                break
            if record.reply is None or not self._correct(record.reply.text, record.stderr, len(earlier) + 1 < limit):
                break
            earlier.append(record)
            self._service.repeated_attempts += 1
        self._service.give_up()
        return structs.replace(record, earlier_attempts=tuple(earlier))

    def _correct(self, error: str, log: str, may_repeat: bool) -> bool:
        template, tracer = self._template, self._sandbox.tracer
        if tracer and not template.launch_error:
            tracer.drain()
            self._service.code.use_files(
                len(tracer.syscalls.loaded_code),
                lambda: locate_code(
                    tracer.syscalls.loaded_code, template.files, template.build_spec(template.files).mounts
                ),
            )
        return self._service.correct(error, log, may_repeat)
