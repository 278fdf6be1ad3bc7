"""Say which decision about a server is in force, who made it and when, for the terminal and the page."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, structs

from toolvet.config import Config
from toolvet.core.text import format_utc
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.sharing.conditions import find_broken_condition
from toolvet.proxy.sharing.decision_file import SignedApproval
from toolvet.proxy.sharing.receiving import read_unchecked
from toolvet.servers.pinning.development import is_in_development


class ApprovalStatus(Struct, frozen=True, kw_only=True):
    server: str
    state: Literal["approved", "revoked", "refused", "unapproved"]
    """An unapproved server needs no approval. One that needs it and has none is refused."""
    by: str | None = None
    at: datetime | None = None
    signed: bool = False
    """Whether the approval in force is the project's signed one."""
    dossier: str | None = None
    package: str | None = None
    problem: str | None = None
    """Why it is refused, or why the project's signed approval would not hold for the user's colleagues."""
    warnings: tuple[str, ...] = ()
    """What `checkout_status` found besides, as sentences."""
    warnings_fail: bool = False
    """Whether one of the warnings keeps the server from starting, or a signed approval from being enforced."""

    @property
    def needs_attention(self) -> bool:
        return self.state == "revoked" or self.problem is not None or self.warnings_fail

    def __str__(self) -> str:
        return ". ".join([self._decision, *self.warnings])

    @property
    def _decision(self) -> str:
        if self.state == "unapproved":
            return "not approved, and the policy requires no approval"
        if self.state == "refused":
            return f"refused, because {self.problem}"
        who, when = f" by {self.by}" if self.by else "", f" at {format_utc(self.at)}" if self.at else ""
        problem = f". Its signed approval does not hold, because {self.problem}" if self.problem else ""
        return f"{self.state}{' and signed' * self.signed}{who}{when} ({self.package}){problem}"


def approval_status(config: Config, state: PolicyState, server: str) -> ApprovalStatus:
    state.dossier_approvals.judge_by(config)  # The page keeps its state open while the configuration changes.
    refusal, approval = state.dossier_approvals.why_refused(server), state.dossier_approvals.get(server)
    if approval is None:
        if refusal is None and config.policy and server in config.policy.require_dossier:
            refusal = "no dossier of it is approved"
        return ApprovalStatus(server=server, state="refused" if refusal else "unapproved", problem=refusal)
    time = approval.revoked_at if approval.revoked else approval.approved
    return ApprovalStatus(
        server=server,
        state="revoked" if approval.revoked else "approved",
        by=approval.revoked_by if approval.revoked else approval.by,
        at=None if time is None else datetime.fromtimestamp(time, UTC),
        signed=approval.is_signed and not approval.revoked,
        dossier=approval.dossier,
        package=approval.package,
        problem=None if approval.is_signed else describe_stale_signature(config, server),
    )


def checkout_status(config: Config, state: PolicyState, server: str) -> ApprovalStatus:
    """Return the server's status, with what its code and the project's hosts' files make of the decision."""
    from toolvet.proxy.sharing.checkout_checks import describe_changed_code, find_bypasses

    status, approval = approval_status(config, state, server), state.dossier_approvals.get(server)
    is_shared = config.signed_approval_path(server).exists()
    bypasses = [*find_bypasses(config, server)] if is_shared or config.policy else []
    warnings, fails = [f"The policy is not enforced, because {each}" for each in bypasses], is_shared and bool(bypasses)
    if approval and not approval.revoked:
        is_developed = is_in_development(config, server)
        if changes := describe_changed_code(config, approval):
            warnings.append(f"Its code is not what was approved: {changes}")
            fails = fails or is_shared or not is_developed
        if is_developed:
            warnings.append("You are developing it, so in this checkout it runs whatever its code is")
        if not approval.is_signed and config.approvals_folder.exists():
            signed = read_unchecked(config, server)
            if not (isinstance(signed, SignedApproval) and signed.dossier == approval.dossier):
                warnings.append("This approval is not signed, so it holds for you alone")
    return structs.replace(status, warnings=tuple(warnings), warnings_fail=fails)


def describe_stale_signature(config: Config, server: str) -> str | None:
    """Say how the project has changed since its approval was signed, whoever signed it."""
    signed = read_unchecked(config, server)
    if isinstance(signed, SignedApproval) and signed.server == server and server in config.servers:
        return find_broken_condition(config, signed)
    return None
