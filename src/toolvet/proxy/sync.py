"""Bring this machine into line with the approvals that hold on it, so that each approved server can start."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, structs

from toolvet.config import Config, Target, resolve
from toolvet.config.variables import escape_variables, expand, find_references
from toolvet.core.errors import ToolvetError
from toolvet.proxy.edits.gate import EditGate
from toolvet.proxy.policy import PolicyState
from toolvet.proxy.policy.confinement import runs_without_sandbox
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.servers.pinning.development import is_in_development
from toolvet.servers.pinning.enforcement import PinnedServer, fetch_unpinned
from toolvet.servers.sandbox import require_sandbox


class SyncOutcome(Struct, frozen=True):
    server: str
    state: Literal["fetched", "ready", "skipped", "failed"]
    message: str


async def sync_servers(
    config: Config, state: PolicyState, names: Sequence[str], warn: Callable[[str, str], None] = lambda *_: None
) -> list[SyncOutcome]:
    """Sync the named servers, or all. One that fails does not stop the others."""
    # An unconfined server is installed with the user's rights, so an edit that a server may have made must wait.
    outcomes, edits = [], EditGate(config, warn)
    state.dossier_approvals.judge_by(config := edits.admit(config))
    for name in {name: config.server(name) for name in names or config.servers}:
        try:
            edits.require_confirmed(config, name)
            outcomes.append(await _sync_server(config, state, name, is_named=bool(names)))
        except ToolvetError as error:
            message = str(error) if f'"{name}"' in str(error) else f'server "{name}": {error}'
            outcomes.append(SyncOutcome(name, "failed", message))
        except OSError as error:
            outcomes.append(SyncOutcome(name, "failed", f'the code of server "{name}" was not fetched: {error}'))
    return outcomes


async def _sync_server(config: Config, state: PolicyState, name: str, is_named: bool) -> SyncOutcome:
    if refusal := state.dossier_approvals.why_refused(name):
        raise ToolvetError(f'nothing was fetched for server "{name}": {refusal}')
    approval = state.dossier_approvals.get(name)
    if approval is None or approval.revoked:
        reason = "its approval was revoked" if approval else "it has no approval"
        if is_named:
            raise ToolvetError(f'nothing was fetched for server "{name}": {reason}. Audit it, and approve its dossier.')
        return SyncOutcome(name, "skipped", f"{reason}, so nothing was fetched.")
    if config.server(name).command is None:
        return SyncOutcome(name, "ready", "it is remote, so there is nothing to fetch.")
    target = resolve_without_secrets(config, approval)
    is_confined = not (config.policy and name in config.policy.unconfined) and not runs_without_sandbox(config, name)
    if is_in_development(config, name):
        is_fetched = is_confined and await fetch_unpinned(config, target)
        message = "you are developing it, so its code is not held to the approval."
        return SyncOutcome(name, "fetched" if is_fetched else "skipped", message)
    if (pin := approval.code) is None:
        return SyncOutcome(name, "skipped", "its approval pins no code. To pin it, audit and approve it again.")
    if is_confined and (pin.packages or pin.image):
        require_sandbox()
    if not await PinnedServer(config, target, pin, is_confined).sync():
        return SyncOutcome(name, "ready", f"its code was already here, as approved: {pin.summary}.")
    return SyncOutcome(name, "fetched", f"its code is now here, as approved: {pin.summary}.")


def resolve_without_secrets(config: Config, approval: DossierApproval) -> Target:
    """Resolve a server although some of its variables are not set, since fetching needs none of its keys."""
    server, workspace = config.server(approval.server), config.folder / (approval.needs.workspace or ".")
    variables = config.variables(workspace) | {"port": "1"}

    def unset_in(text: str) -> dict[str, str]:
        named = (each for each in find_references(text) if each.source != "file")
        return {each.name: "unset" for each in named if each.value(variables) is None}

    env = {name: text for name, text in server.env.items() if not unset_in(text)}
    args = (escape_variables(expand(word, variables | unset_in(word))) for word in server.args)
    server = structs.replace(server, env=env, args=tuple(args), headers={}, auth=None)
    return resolve(structs.replace(config, servers={approval.server: server}), approval.server, workspace=workspace)
