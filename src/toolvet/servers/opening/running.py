"""A server that is ready to start, and one that runs. Both are used in the same way in every mode."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from toolvet.config import Target
from toolvet.core.process import Launcher, launch
from toolvet.core.trace import Masker, Trace
from toolvet.core.wire import Endpoint, Json, Stage
from toolvet.servers.client import AnswerFunction, ClientSession, connect
from toolvet.servers.live_access import LiveAccess, ServiceRules
from toolvet.servers.opening.modes import RunMode
from toolvet.servers.transport import make_endpoint
from toolvet.servers.transport.oauth import Credentials

if TYPE_CHECKING:
    from toolvet.servers.calls import CallRecord
    from toolvet.servers.opening.attempts import Attempts
    from toolvet.servers.sandbox import Sandbox, SandboxTemplate


@dataclass(frozen=True)
class PreparedServer:
    """A server whose mode is chosen and whose settings are resolved. It can be started any number of times."""

    mode: RunMode
    target: Target
    workspace: Path
    """What `${workspace}` means to the server."""
    launcher: Launcher = launch
    template: "SandboxTemplate | None" = None
    """The initial files of an observed server."""
    replay: Callable[[], Endpoint] | None = None
    rules: ServiceRules = field(default_factory=ServiceRules)

    @asynccontextmanager
    async def start(self, *, for_users_calls: bool = False, steered: bool = False) -> AsyncIterator["RunningServer"]:
        """Begin a run, which an observed server makes on a fresh copy of its files.

        The process itself starts with the first connection. A run `for_users_calls` reaches real services in full, so
        no call that toolvet invents may be made in it. A `steered` run reaches none, and its files have markers.
        """
        if self.template is None:
            yield RunningServer(self)
            return
        from toolvet.servers.sandbox import Sandbox

        is_limited = self.rules.live_access is LiveAccess.READS
        rules = replace(self.rules, live_access=LiveAccess.UNREAD) if for_users_calls and is_limited else self.rules
        rules = replace(rules, live_access=LiveAccess.NOTHING) if steered else rules
        async with Sandbox(self.template, rules, with_markers=steered) as sandbox:
            yield RunningServer(self, sandbox)


@dataclass(frozen=True)
class RunningServer:
    """One run of a server. All of its connections see the same files."""

    server: PreparedServer
    sandbox: "Sandbox | None" = None

    def endpoint(self, masker: Masker, on_stderr: Callable[[bytes], None] | None = None) -> Endpoint:
        """Return a new endpoint that is not yet open, for a caller that relays messages."""
        server = self.server
        if server.replay:
            return server.replay()
        endpoint = make_endpoint(server.target, self.sandbox or server.launcher, masker, on_stderr)
        if server.mode is RunMode.CONFINED:
            from toolvet.servers.sandbox import ConfinedLauncher
            from toolvet.servers.sandbox.confined.endpoint import ConfinedEndpoint

            assert isinstance(server.launcher, ConfinedLauncher)
            return ConfinedEndpoint(endpoint, server.launcher)
        return endpoint

    def connect(
        self,
        trace: Trace | None = None,
        *,
        answers: Mapping[str, AnswerFunction] | None = None,
        credentials: Credentials | None = None,
    ) -> AbstractAsyncContextManager[ClientSession]:
        """Open a session. Raises `ServerError` if the server does not start or fails its handshake."""
        server = self.server
        connect_once = partial(
            connect,
            server.target,
            trace=trace,
            launcher=self.sandbox or server.launcher,
            endpoint=server.replay() if server.replay else None,
            answers=answers,
            stages=self._stages(),
            credentials=credentials,
        )
        return self._attempts.connect(connect_once) if self._attempts else connect_once()

    async def call(
        self,
        session: ClientSession,
        tool: str,
        arguments: Json,
        timeout_s: float | None = None,
        attempts: int | None = None,
    ) -> "CallRecord":
        """Call a tool, and record it with what the sensors saw. Concurrent calls would mix their effects.

        A call that fails on an answer that a stand-in made up is made again with a better one, up to `attempts` times.
        """
        from toolvet.core.trace.audit_events import CallVerdict
        from toolvet.servers.calls import MAX_ATTEMPTS, make_call

        attempts = MAX_ATTEMPTS if attempts is None else attempts
        if self.sandbox:
            self.sandbox.gateway.arguments = arguments
        call_once = partial(make_call, session, tool, arguments, timeout_s)
        record = await (self._attempts.call(session, tool, call_once, attempts) if self._attempts else call_once())
        if self.sandbox is None:
            return record
        # Most steered inputs are refused, and waiting after each for late effects would double an audit's time.
        is_refused_input = self.sandbox.has_markers and record.verdict is CallVerdict.FAILED
        return record.with_effects(await (self.sandbox.observe(0) if is_refused_input else self.sandbox.observe()))

    def _stages(self) -> list[Stage]:
        """Return the stage that gives each call of a confined server its rights, if its requests are checked."""
        if self.server.mode is not RunMode.CONFINED:
            return []
        from toolvet.servers.sandbox import ConfinedLauncher

        assert isinstance(self.server.launcher, ConfinedLauncher)
        return [gate.calls] if (gate := self.server.launcher.gate) else []

    @cached_property
    def _attempts(self) -> "Attempts | None":
        """None unless a start or a call can be repeated without harm."""
        template = self.server.template
        if not (template and self.sandbox) or template.settings.hosts or template.shares_workspace:
            return None
        from toolvet.servers.opening.attempts import Attempts

        return Attempts(template, self.sandbox)
