"""The part of enforcement that all sessions of one proxy share."""

from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import structs

from toolvet.config import Config, known_secrets, load
from toolvet.errors import UsageError
from toolvet.policy import State, hand_over
from toolvet.policy.call import LOCAL
from toolvet.policy.identities import JwtChecker
from toolvet.policy.judge import Judge
from toolvet.policy.pins import Pins, locked_servers
from toolvet.policy.rulebook import Rulebook
from toolvet.policy.state.tasks import Task
from toolvet.proxy.enforcement.herald import Herald
from toolvet.proxy.enforcement.unfinished import Unfinished
from toolvet.proxy.enforcement.watched import Watched
from toolvet.text import one_line
from toolvet.trace import Notice, Trace
from toolvet.trace.policy_events import PolicyLoaded, SafeModeEntered, Withheld
from toolvet.transport.serve import Caller
from toolvet.wire import Context


class Office:
    """Holds the policy in force, the stored state, the pins and the unfinished calls, and reloads edited files."""

    def __init__(
        self,
        config: Config,
        trace: Trace,
        state: State,
        *,
        workspace: Path | None,
        dry_run: bool,
        watch: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.config = config
        self.trace = trace
        self.state = state
        self.workspace = workspace
        self.dry_run = dry_run
        self.herald = Herald(trace.masker, warn)
        self.unfinished = Unfinished()
        self.judge: Judge
        self.jwt: JwtChecker | None = None
        self.edited = Watched(config.path) if watch and config.path else None
        self._warn = warn
        self._launched = Caller()
        self._request: str | None = None
        self._lock_file = Watched(config.lock_path)
        self._locked = locked_servers(config)
        self._pins: dict[tuple[str, str | None], Pins] = {}
        self._adopt(config)

    def begin(self, servers: Iterable[str], launched: Caller, request: str | None) -> None:
        """Record the caller and the request that the launcher gave, and warn of each server that has no pin."""
        self._launched, self._request = launched, request
        if launched.task and request:
            task = self.task_of(launched)
            if task.identity == (launched.identity or LOCAL) and request not in (task.request or ""):
                self.state.tasks.add_request(task.id, request)
        for server in servers:
            if self.pins(server, launched.identity or LOCAL).is_empty:
                advice = "Run `toolvet lock`, or approve a dossier."
                self.notice("unpinned", f'"{server}" has no lock or dossier, so its first list is the pin. {advice}')

    def task_of(self, caller: Caller) -> Task:
        tasks, identity = self.state.tasks, caller.identity or LOCAL
        request = self._request if self._request and caller == self._launched else None
        if caller.task:
            return tasks.find(caller.task) or tasks.open(identity, request, caller.task)
        return tasks.standing(identity, request, self.judge.policy.task_idle_s)

    def pins(self, server: str, identity: str) -> Pins:
        """Return a server's pins. Each upstream credential has its own, since a server may show each another list."""
        if self._lock_file.take():
            self._take_new_lock()
        key = server, self.judge.rulebook.variant_of(server, identity)
        sources = self._locked.get(server), self.state.endorsements.get(server)
        if (pins := self._pins.get(key)) is None or (pins.locked, pins.endorsement) != sources:
            pins = self._pins[key] = Pins(self.config, server, self.trace.masker, *sources, self.workspace)
        return pins

    async def keep_current(self) -> None:
        """Reload the policy if it was edited. A broken edit, or one that removes it, leaves the last one in force."""
        if not ((edited := self.edited) and edited.has_changed()):
            return
        await edited.settle()
        if edited.take():
            try:
                self._adopt(structs.replace(self.config, policy=load(edited.path).policy))
            except UsageError as error:
                self.notice("policy_kept", f"policy {self.judge.rulebook.version} stays in force: {error}")

    def notice(self, topic: str, text: str) -> None:
        self.trace.emit(Notice(topic=topic, text=text))
        self._warn(self.trace.masker.text(text))

    def withheld(self, context: Context, event: Withheld) -> None:
        """Record that a tool or the instructions were withheld, and warn the user."""
        context.record(event)
        what = f'the tool "{one_line(event.name)}"' if event.name else "the instructions"
        self._warn(f'{"would withhold" if self.dry_run else "withheld"} {what} of "{context.server}": {event.reason}')

    def _adopt(self, config: Config) -> None:
        rulebook = Rulebook(config, self.workspace)
        jwt = JwtChecker(rulebook.policy.jwt, config.folder, rulebook.variables) if rulebook.policy.jwt else None
        self.herald.use(rulebook)
        self.trace.masker.add(*known_secrets(config))
        self.judge, self.jwt = Judge(rulebook, self.state, self.trace.masker, self._entered_safe_mode), jwt
        self.trace.emit(PolicyLoaded(policy=rulebook.version, settings=rulebook.settings()))

    def _take_new_lock(self) -> None:
        """Reload the lock. A server that was removed from it keeps its pin."""
        try:
            self._locked |= locked_servers(self.config)
        except UsageError as error:
            self.notice("lock_kept", f"the last good lock stays in force: {error}")

    def _entered_safe_mode(self, task: Task) -> None:
        assert task.safe_mode
        self.trace.emit(SafeModeEntered(task=task.id, cause=task.safe_mode, reason=task.safe_mode_reason or ""))
        if not self.dry_run:
            self.herald.hand_over(hand_over(self.state, task.id))
