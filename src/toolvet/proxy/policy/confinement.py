"""Tell `open_server` what the policy and the user's approval allow a server that does real work."""

from collections.abc import Callable
from pathlib import Path

from toolvet.core.errors import ToolvetError
from toolvet.proxy.edits.gate import EditGate
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.servers.opening import ApprovedAccess, OpenOptions


def serving_options(
    engine: PolicyEngine,
    name: str,
    identity: str,
    workspace: Path | None,
    edits: EditGate,
    notify: Callable[[str, str], None],
) -> OpenOptions:
    """Return the server's approved access, and the variant that holds this identity's upstream credential.

    Raises `ToolvetError` if the policy does not allow the server to start.
    """
    if denial := engine.check_dossier_approval(name):
        raise ToolvetError(f'server "{name}" is blocked by toolvet policy: {denial.reason}')
    edits.require_confirmed(engine.policy.config, name)
    approved = None
    if approval := engine.state.dossier_approvals.get(name):
        unconfined = name in engine.settings.unconfined
        approved = ApprovedAccess(
            package=approval.package,
            needs=approval.needs,
            unconfined=unconfined,
            notify=notify,
            while_protecting=edits.review.protecting,
        )
    return OpenOptions(variant=engine.policy.variant_of(name, identity), workspace=workspace, approved=approved)
