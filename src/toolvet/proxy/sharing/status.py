"""Say which decision about a server is in force, who made it and when, for the terminal and the page."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from toolvet.config import Config
from toolvet.core.text import format_utc
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.sharing.conditions import find_broken_condition
from toolvet.proxy.sharing.decision_file import SignedApproval
from toolvet.proxy.sharing.receiving import read_unchecked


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

    @property
    def needs_attention(self) -> bool:
        return self.state == "revoked" or self.problem is not None

    def __str__(self) -> str:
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


def describe_stale_signature(config: Config, server: str) -> str | None:
    """Say how the project has changed since its approval was signed, whoever signed it."""
    signed = read_unchecked(config, server)
    if isinstance(signed, SignedApproval) and signed.server == server and server in config.servers:
        return find_broken_condition(config, signed)
    return None
