"""Enforce the policy between a client and its servers.

guard.py                identifies the caller, and chooses how the server is started
added_policy.py         waits for a policy, if the proxy started without one
base_guard.py           enforces the base policy alone, if the project has no policy or this is a dry run
stages.py               puts the parts together for one session, and says which handles which method
client_messages.py      checks and routes every message from the client
decide.py               decides a call, and holds it if it needs approval
asking_in_host.py       asks the person at the host about a held call
forwarding.py           sends an admitted call
reply_checks.py         checks its replies
server_messages.py      checks every message from a server that answers no open request
modes.py                makes decisions take effect, or in a dry run only records them
session_enforcement.py  records the decisions and builds the refusals of one session
shared_enforcement.py   holds what the sessions of one proxy share
"""

import sys
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from msgspec import structs

from toolvet.config import Config
from toolvet.config.base_policy import base_policy_paths
from toolvet.config.policy import Policy
from toolvet.core.errors import UsageError
from toolvet.core.text import visible
from toolvet.core.trace import Notice, Trace
from toolvet.proxy.edits.gate import EditGate
from toolvet.proxy.enforcement.added_policy import AddedPolicyGuard
from toolvet.proxy.enforcement.modes import DryRunMode, EnforcementMode
from toolvet.proxy.guard import Guard
from toolvet.proxy.serve import Caller
from toolvet.proxy.sharing.trust import was_signed

if TYPE_CHECKING:
    from toolvet.proxy.enforcement.guard import PolicyGuard
    from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
    from toolvet.proxy.policy import PolicyState


def _warn_on_stderr(text: str) -> None:
    print(f"toolvet: {visible(text)}", file=sys.stderr, flush=True)


@asynccontextmanager
async def enforce(
    config: Config,
    trace: Trace,
    *,
    servers: Collection[str] | None = None,
    caller: Caller | None = None,
    dry_run: bool = False,
    request: str | None = None,
    state: "PolicyState | None" = None,
    workspace: Path | None = None,
    warn: Callable[[str], None] = _warn_on_stderr,
) -> AsyncIterator[Guard]:
    """Open the guard for a `Proxy`. Only the base policy applies for as long as the configuration has no policy.

    `request` is what the user asked for. If the caller passes its own `state`, as a trial does, the configuration file
    is not watched for edits and no dossier is required: a trial must run on a machine where nothing was approved.
    """

    def notify(topic: str, text: str) -> None:
        trace.emit(Notice(topic=topic, text=text))
        warn(trace.masker.text(text))

    edits = EditGate(config, notify)
    if state is None:
        config = edits.admit(config)
        if config.policy is None and any(was_signed(config, name) for name in servers or config.servers):
            config = structs.replace(config, policy=Policy())  # Deleting the policy must not free a signed server.
    if config.policy is None and dry_run:
        raise UsageError("a dry run needs a `policy` to try.")
    if config.policy and state:
        config = structs.replace(config, policy=structs.replace(config.policy, require_dossier=()))
    exits = AsyncExitStack()

    def open_shared(config: Config, used_state: "PolicyState", mode: EnforcementMode) -> "SharedEnforcement":
        from toolvet.proxy.enforcement.base_guard import refuse_repeating_faults
        from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement

        shared = SharedEnforcement(
            config, trace, used_state, edits, workspace=workspace, mode=mode, watch=state is None, warn=warn
        )
        exits.push_async_callback(shared.notifier.close)
        if state is None:
            refuse_repeating_faults(config, shared.engine.policy.base)
        shared.start(config.servers if servers is None else servers, caller or Caller(), request or None)
        return shared

    def open_base_guard() -> Guard:
        if not base_policy_paths():
            return Guard(caller)
        from toolvet.proxy.enforcement.base_guard import BasePolicyGuard
        from toolvet.proxy.policy import PolicyState

        used_state = state or exits.enter_context(PolicyState.of(config))
        return BasePolicyGuard(open_shared(structs.replace(config, policy=None), used_state, EnforcementMode()), caller)

    def open_guard(config: Config) -> "PolicyGuard":
        from toolvet.proxy.enforcement.guard import PolicyGuard
        from toolvet.proxy.policy import PolicyState

        real_state = state or exits.enter_context(PolicyState.of(config))
        if not dry_run:
            return PolicyGuard(open_shared(config, real_state, EnforcementMode()), real_state.tokens, caller)
        scratch = Path(exits.enter_context(TemporaryDirectory(prefix="toolvet-dry-run-")))
        used_state, base = exits.enter_context(PolicyState.for_trial(config, scratch)), open_base_guard()
        exception = " unless the base policy stops it" * bool(base_policy_paths())
        warn(f"dry run: decisions are recorded, and every call goes through{exception}")
        return PolicyGuard(open_shared(config, used_state, DryRunMode()), real_state.tokens, caller, base)

    async with exits:
        if config.policy is not None:
            yield open_guard(config)
        elif config.path and state is None:
            yield AddedPolicyGuard(config, config.path, open_base_guard(), open_guard, notify)
        else:
            yield open_base_guard()
