"""Take up a policy that is added to the configuration of a proxy that started without one."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from toolvet.config import Config, load
from toolvet.core.errors import UsageError
from toolvet.core.wire import Context, Forward, Json, Message, Outcome, chain
from toolvet.proxy.guard import Guard, SessionInfo, Stages
from toolvet.proxy.serve import Caller
from toolvet.proxy.watched_file import WatchedFile
from toolvet.servers.opening import OpenOptions

if TYPE_CHECKING:
    from aiohttp.web import Request

    from toolvet.proxy.enforcement.guard import PolicyGuard


class AddedPolicyGuard(Guard):
    """Uses the stages of `meanwhile` until the file at `path` has a policy, and then defers to that policy's guard."""

    def __init__(
        self,
        config: Config,
        path: Path,
        meanwhile: Guard,
        open_guard: Callable[[Config], "PolicyGuard"],
        notify: Callable[[str, str], None],
    ) -> None:
        super().__init__(meanwhile.caller)
        self.meanwhile = meanwhile
        self.config_file = WatchedFile(path)
        self.policy_guard: PolicyGuard | None = None
        self._config = config
        self._open_guard = open_guard
        self._notify = notify

    async def look_for_policy(self) -> "PolicyGuard | None":
        """Return the policy's guard, opening it if a policy has just been added."""
        if self.policy_guard is None and self.config_file.has_changed():
            await self.config_file.wait_until_stable()
            if self.policy_guard is None and self.config_file.consume_change():
                self._load()
        return self.policy_guard

    def _load(self) -> None:
        try:
            if (policy := load(self.config_file.path).policy) is not None:
                self.policy_guard = self._open_guard(structs.replace(self._config, policy=policy))
                self._notify("policy_added", "a policy was added, and is enforced from this call on")
        except UsageError as error:
            self._notify("policy_kept", f"the edit cannot be used, so NO policy is in force yet: {error}")

    @property
    def authenticates(self) -> bool:
        return self.policy_guard is not None and self.policy_guard.authenticates

    async def identify(self, request: "Request") -> Caller:
        guard = await self.look_for_policy()
        return await guard.identify(request) if guard else self.caller

    async def describe_resource(self, request: "Request", path: str) -> Json | None:
        guard = await self.look_for_policy()
        return await guard.describe_resource(request, path) if guard else None

    def serving_options(self, config: Config, server: str, caller: Caller) -> tuple[Config, OpenOptions]:
        return (self.policy_guard or Guard()).serving_options(config, server, caller)

    def stages(self, session: SessionInfo) -> Stages:
        if self.policy_guard:
            return self.policy_guard.stages(session)
        waiting = _SessionWithoutPolicy(self, session)
        return Stages([partial(waiting.relay, True)], [partial(waiting.relay, False)])


class _SessionWithoutPolicy:
    """The stages of a session that began before there was a policy."""

    def __init__(self, guard: AddedPolicyGuard, session: SessionInfo) -> None:
        self._guard = guard
        self._session = session
        self._earlier_stages = guard.meanwhile.stages(session)
        self._stages: Stages | None = None

    def relay(self, to_server: bool, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        # Only a client's message starts enforcement: a server cannot be restarted from inside its own message.
        if self._stages is None and to_server and (self._guard.policy_guard or self._guard.config_file.has_changed()):
            return self._start_enforcing(message, context, forward)
        return self._pass_on(to_server, message, context, forward)

    def _pass_on(self, to_server: bool, message: Message, context: Context, forward: Forward) -> Awaitable[Outcome]:
        stages = self._stages or self._earlier_stages
        return chain(stages.to_server if to_server else stages.to_client, forward)(message, context)

    async def _start_enforcing(self, message: Message, context: Context, forward: Forward) -> Outcome:
        guard = await self._guard.look_for_policy()
        if guard and self._stages is None:
            self._stages = guard.stages(self._session)
            if guard.changes_launch(self._session):
                await self._session.stop_server()
        return await self._pass_on(True, message, context, forward)
