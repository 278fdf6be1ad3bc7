"""The part of enforcement that all sessions of one proxy share."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from toolvet.config import Config, known_secrets, load
from toolvet.config.base_policy import base_policy_paths, load_base_policy
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.trace import Notice, Trace
from toolvet.core.trace.policy_events import PolicyLoaded, SafeModeEntered, Withheld
from toolvet.core.wire import Context
from toolvet.proxy.edits.gate import EditGate
from toolvet.proxy.enforcement.modes import EnforcementMode
from toolvet.proxy.enforcement.notifier import ApprovalNotifier
from toolvet.proxy.enforcement.unfinished import UnfinishedCalls
from toolvet.proxy.policy import PolicyState, build_hand_over
from toolvet.proxy.policy.call import LOCAL_IDENTITY
from toolvet.proxy.policy.compiled import CompiledPolicy
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.identities import JwtChecker
from toolvet.proxy.policy.pins import NoPins, Pins, locked_servers
from toolvet.proxy.policy.state.tasks import Task
from toolvet.proxy.serve import Caller
from toolvet.proxy.watched_file import WatchedFile


class SharedEnforcement:
    """Holds the policy in force, the stored state, the pins and the unfinished calls, and reloads edited files."""

    def __init__(
        self,
        config: Config,
        trace: Trace,
        state: PolicyState,
        edits: EditGate,
        *,
        workspace: Path | None,
        mode: EnforcementMode,
        watch: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.config = config
        self.trace = trace
        self.state = state
        self.edits = edits
        self.workspace = workspace
        self.mode = mode
        self.is_trial = not watch
        """In a trial the scenario answers requests, so the agent that stands in for the host is not asked."""
        self.notifier = ApprovalNotifier(trace.masker, warn)
        self.unfinished = UnfinishedCalls()
        self.started_unchecked: set[str] = set()
        """The servers that this proxy has started with no check on their requests."""
        self.engine: PolicyEngine
        self.jwt: JwtChecker | None = None
        own_file = [config.path] if config.path and config.policy is not None else []
        watched = [*own_file, *base_policy_paths()]
        self.config_file = WatchedFile(*watched) if watch and watched else None
        self._own_file = next(iter(own_file), None)
        self._warn = warn
        self._emitted: set[str] = set()
        self._launch_caller = Caller()
        self._request: str | None = None
        self._lock_file = WatchedFile(config.lock_path)
        self._locked = {} if config.policy is None else locked_servers(config)
        self._pins: dict[tuple[str, str | None], Pins] = {}
        self._load_policy(config)

    def start(self, servers: Iterable[str], launch_caller: Caller, request: str | None) -> None:
        """Record the caller and the request that the launcher gave, and warn of each server that has no pin."""
        request = request and self.trace.masker.text(request)  # It is stored with the task.
        self._launch_caller, self._request = launch_caller, request
        if launch_caller.task and request:
            task = self.task_of(launch_caller)
            if task.identity == (launch_caller.identity or LOCAL_IDENTITY) and request not in (task.request or ""):
                self.state.tasks.add_request(task.id, request)
        for server in servers:
            # Locking starts the server with the user's rights, which is no advice for one that is refused.
            if self.state.dossier_approvals.why_refused(server):
                continue
            if self.pins(server, launch_caller.identity or LOCAL_IDENTITY).is_empty:
                advice = "Run `toolvet lock`, or approve a dossier."
                self.emit_notice(
                    "unpinned", f'"{server}" has no lock or dossier, so its first list is the pin. {advice}'
                )

    def task_of(self, caller: Caller) -> Task:
        tasks, identity = self.state.tasks, caller.identity or LOCAL_IDENTITY
        request = self._request if self._request and caller == self._launch_caller else None
        if caller.task:
            return tasks.find(caller.task) or tasks.open(identity, request, caller.task)
        return tasks.standing_task(identity, request, self.engine.policy.task_idle_s)

    def pins(self, server: str, identity: str) -> Pins:
        """Return a server's pins. Each upstream credential has its own, since a server may show each another list."""
        key = server, self.engine.policy.variant_of(server, identity)
        if self.engine.policy.is_base_only:
            if key not in self._pins:
                self._pins[key] = NoPins(self.config, server, self.trace.masker, None, None)
            return self._pins[key]
        if self._lock_file.consume_change():
            self._reload_lock()
        sources = self._locked.get(server), self.state.dossier_approvals.get(server)
        if (pins := self._pins.get(key)) is None or (pins.locked, pins.approval) != sources:
            pins = self._pins[key] = Pins(self.config, server, self.trace.masker, *sources, self.workspace)
        return pins

    async def reload_if_edited(self) -> None:
        """Reload the policy if it was edited. A broken edit, or one that removes it, leaves the last one in force."""
        if not ((config_file := self.config_file) and config_file.has_changed()):
            return
        await config_file.wait_until_stable()
        if config_file.consume_change():
            try:
                self._load_policy(self._read_edited(self._own_file) if self._own_file else self.config)
            except UsageError as error:
                self._reload_base_policy()
                self.emit_notice("policy_kept", f"policy {self.engine.policy.version} stays in force: {error}")

    def emit_notice(self, topic: str, text: str) -> None:
        self.trace.emit(Notice(topic=topic, text=text))
        self._warn(self.trace.masker.text(text))

    def emit_notice_once(self, topic: str, text: str) -> None:
        """Emit a notice that every session of a gateway might cause. Callers must not be able to vary its text."""
        if text not in self._emitted:
            self._emitted.add(text)
            self.emit_notice(topic, text)

    def record_withheld(self, context: Context, event: Withheld) -> None:
        """Record that a tool or the instructions were withheld, and warn the user."""
        context.record(event)
        what = f'the tool "{one_line(event.name)}"' if event.name else "the instructions"
        self._warn(f'{self.mode.withheld_verb} {what} of "{context.server}": {event.reason}')

    def _read_edited(self, path: Path) -> Config:
        if (policy := self.edits.admit(load(path)).policy) is None:
            raise UsageError("the configuration has no `policy` any more.")
        return structs.replace(self.config, policy=policy)

    def _reload_base_policy(self) -> None:
        """Take up an edit of the base policy by itself, which a project's broken file must not hold back."""
        with suppress(UsageError):
            if load_base_policy() != self.engine.policy.base:
                self._load_policy(self.engine.policy.config)

    def _load_policy(self, config: Config) -> None:
        policy = CompiledPolicy(config, self.workspace)
        jwt, warn = None, partial(self.emit_notice, "keys_unavailable")
        if policy.settings.jwt:
            jwt = JwtChecker(policy.settings.jwt, config.folder, policy.variables, warn, self.jwt)
        self.notifier.configure(policy)
        self.trace.masker.add(*known_secrets(config))
        self.state.dossier_approvals.judge_by(config)
        self.engine, self.jwt = PolicyEngine(policy, self.state, self.trace.masker, self._on_safe_mode), jwt
        self.trace.emit(PolicyLoaded(policy=policy.version, settings=policy.versioned_settings()))

    def _reload_lock(self) -> None:
        """Reload the lock. A server that was removed from it keeps its pin."""
        try:
            self._locked |= locked_servers(self.config)
        except UsageError as error:
            self.emit_notice("lock_kept", f"the last good lock stays in force: {error}")

    def _on_safe_mode(self, task: Task) -> None:
        assert task.safe_mode
        self.trace.emit(SafeModeEntered(task=task.id, cause=task.safe_mode, reason=task.safe_mode_reason or ""))
        if self.mode.involves_people:
            self.notifier.notify_hand_over(build_hand_over(self.state, task.id))
