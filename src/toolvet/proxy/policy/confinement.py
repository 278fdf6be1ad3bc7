"""Tell `open_server` what the policy and the user's approval allow a server that does real work."""

from collections.abc import Callable
from pathlib import Path

from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.core.errors import ToolvetError
from toolvet.core.trace import Trace
from toolvet.proxy.edits.gate import EditGate
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.proxy.sharing.trust import has_sandbox, read_trust
from toolvet.servers.opening import ApprovedAccess, OpenOptions
from toolvet.servers.request_grants import RequestGrants, RequestOversight


def serving_options(
    engine: PolicyEngine,
    name: str,
    identity: str,
    workspace: Path | None,
    edits: EditGate,
    notify: Callable[[str, str], None],
    trace: Trace,
    is_dry_run: bool = False,
) -> OpenOptions:
    """Return the server's approved access, and the variant that holds this identity's upstream credential.

    Raises `ToolvetError` if the policy does not allow the server to start.
    """
    if denial := engine.check_dossier_approval(name):
        raise ToolvetError(f'server "{name}" is blocked by toolvet policy: {denial.reason}')
    edits.require_confirmed(engine.policy.config, name)
    approved = None
    if approval := engine.state.dossier_approvals.get(name):
        unconfined = name in engine.settings.unconfined or runs_without_sandbox(engine.policy.config, name)
        approved = ApprovedAccess(
            package=approval.package,
            needs=approval.needs,
            code=approval.code,
            unconfined=unconfined,
            oversight=None if unconfined else _oversee(engine, approval, notify, trace, is_dry_run),
            notify=notify,
            while_protecting=edits.review.protecting,
        )
    return OpenOptions(variant=engine.policy.variant_of(name, identity), workspace=workspace, approved=approved)


def runs_without_sandbox(config: Config, name: str) -> bool:
    """Whether this system cannot confine a local server. Raises `ToolvetError` unless the user has agreed to that."""
    if has_sandbox() or config.server(name).command is None:
        return False
    if not read_trust().runs_without_sandbox:
        raise ToolvetError(
            f'server "{name}" is blocked by toolvet policy: it must run confined, and this system has no sandbox. '
            "To run approved servers with your own rights instead, run `toolvet trust no-sandbox`."
        )
    return True


def _oversee(
    engine: PolicyEngine, approval: DossierApproval, warn: Callable[[str, str], None], trace: Trace, is_dry_run: bool
) -> RequestOversight | None:
    if approval.needs.requests is None:
        return None

    def current_grants() -> RequestGrants | None:
        current = engine.state.dossier_approvals.get(approval.server)
        return None if current is None or current.revoked else current.needs.requests or approval.needs.requests

    def allow_command(host: str, operation: str, tool: str | None) -> str:
        scope = ("--tool", tool) if tool else ("--background",)
        return command_line(
            engine.policy.config, "dossier", "allow", approval.server, operation, "--host", host, *scope
        )

    return RequestOversight(
        current_grants=current_grants, allow_command=allow_command, trace=trace, warn=warn, is_dry_run=is_dry_run
    )
