"""Enforce the policy between a client and its servers.

guard.py                identifies the caller, and chooses how the server is started
client_messages.py      checks and routes every message from the client
decide.py               decides a call, and holds it if it needs approval
forwarding.py           sends an admitted call, and checks its replies
server_messages.py      checks every message from a server that answers no open request
modes.py                makes decisions take effect, or in a dry run only records them
session_enforcement.py  records the decisions and builds the refusals of one session
shared_enforcement.py   holds what the sessions of one proxy share
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from msgspec import structs

from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.text import visible
from toolvet.core.trace import Trace
from toolvet.proxy.enforcement.modes import DryRunMode, EnforcementMode
from toolvet.proxy.guard import Guard
from toolvet.proxy.serve import Caller

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState


def _warn_on_stderr(text: str) -> None:
    print(f"toolvet: {visible(text)}", file=sys.stderr, flush=True)


@asynccontextmanager
async def enforce(
    config: Config,
    trace: Trace,
    *,
    servers: Iterable[str] | None = None,
    caller: Caller | None = None,
    dry_run: bool = False,
    request: str | None = None,
    state: "PolicyState | None" = None,
    workspace: Path | None = None,
    warn: Callable[[str], None] = _warn_on_stderr,
) -> AsyncIterator[Guard]:
    """Open the guard for a `Proxy`. If there is no policy, the guard lets everything through.

    `request` is what the user asked for. If the caller passes its own `state`, as a trial does, the configuration file
    is not watched for edits and no dossier is required: a trial must run on a machine where nothing was approved.
    """
    if config.policy is None:
        if dry_run:
            raise UsageError("a dry run needs a `policy` to try.")
        yield Guard(caller)
        return
    from toolvet.proxy.enforcement.guard import PolicyGuard
    from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
    from toolvet.proxy.policy import PolicyState

    async with AsyncExitStack() as exits:
        if not (watch := state is None):
            config = structs.replace(config, policy=structs.replace(config.policy, require_dossier=()))
        state = real_state = state or exits.enter_context(PolicyState.of(config))
        mode = EnforcementMode()
        if dry_run:
            mode = DryRunMode()
            scratch = Path(exits.enter_context(TemporaryDirectory(prefix="toolvet-dry-run-")))
            state = exits.enter_context(PolicyState.for_trial(config, scratch))
            warn("dry run: decisions are recorded, and every call goes through")
        shared = SharedEnforcement(config, trace, state, workspace=workspace, mode=mode, watch=watch, warn=warn)
        exits.push_async_callback(shared.notifier.close)
        shared.start(config.servers if servers is None else servers, caller or Caller(), request or None)
        yield PolicyGuard(shared, real_state.tokens, caller)
