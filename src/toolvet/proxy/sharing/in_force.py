"""Work out which decision about a server is in force: the user's own, or the signed one in the project.

Nothing of a signed approval is stored but its time. It holds for as long as its file is there, its key is trusted, no
newer decision was seen and its conditions are met. If one of those fails, the server is refused.
"""

from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval, DossierApprovals
from toolvet.proxy.policy.state.storage import Storage
from toolvet.proxy.sharing.own_decisions import OwnDecisions
from toolvet.proxy.sharing.trust import last_seen, trust_path, was_signed
from toolvet.proxy.watched_file import WatchedFile

if TYPE_CHECKING:
    from toolvet.proxy.sharing.receiving import TrustedDecision


class _Standing(NamedTuple):
    """The decision in force or the reason why there is none, and what that was worked out from."""

    approval: DossierApproval | None
    refusal: str | None
    own_records: list[DossierApproval | None]
    files: WatchedFile


class ApprovalsInForce(DossierApprovals):
    """The approvals of one configuration, wherever they come from. What is put here becomes the user's own."""

    def __init__(self, config: Config, storage: Storage) -> None:
        super().__init__(storage)
        self._config = config
        self._own = OwnDecisions(config, storage)
        self._standings: dict[str, _Standing] = {}

    def get(self, server: str) -> DossierApproval | None:
        """Return the decision in force. A change of a file shows after `why_refused`, which each call asks first."""
        return self._standing(server).approval

    def why_refused(self, server: str) -> str | None:
        if (known := self._standings.get(server)) and known.files.has_changed():
            del self._standings[server]
        return self._standing(server).refusal

    def all(self) -> list[DossierApproval]:
        servers = sorted({*self._own.servers(), *self._config.servers})
        return [approval for name in servers if not self.why_refused(name) and (approval := self.get(name))]

    def put(self, approval: DossierApproval) -> None:
        self.why_refused(approval.server)  # The user's decision then follows the signed one that the project has.
        if (earlier := self._own.get(approval.server)) and approval.signed_with is None:
            approval = structs.replace(approval, signed_with=earlier.signed_with, series=earlier.series)
        follows = max(last_seen(self._config, approval.server), approval.follows)
        self._own.put(structs.replace(approval, follows=follows))

    def judge_by(self, config: Config) -> None:
        self._config = config
        self._standings.clear()

    def close(self) -> None:
        self._own.close()

    def _standing(self, server: str) -> _Standing:
        known, own_records = self._standings.get(server), self._own.records(server)
        if known is None or known.own_records != own_records:
            known = self._standings[server] = self._work_out(server)
        else:
            known.own_records[:] = own_records  # They may have been loaded again, and the same objects compare quickly.
        return known

    def _work_out(self, server: str) -> _Standing:
        config, own_records = self._config, self._own.records(server)
        path = config.signed_approval_path(server)
        # Each call looks at these, so a server that nobody signed is spared two of them.
        files, only_path = WatchedFile(path, trust_path(), config.lock_path), WatchedFile(path)
        if not was_signed(config, server):
            return _Standing(self._own.get(server), None, own_records, only_path)
        from toolvet.proxy.sharing.receiving import receive

        try:
            signed, problem = receive(config, server), None
        except UsageError as error:
            signed, problem = None, str(error)
        if (own := self._own_unless_superseded(server, signed)) or signed is None:
            return _Standing(own, None if own else problem, own_records, files)
        try:
            return _Standing(signed.as_approval(config), None, own_records, files)
        except UsageError as error:
            return _Standing(None, str(error), own_records, files)

    def _own_unless_superseded(self, server: str, signed: "TrustedDecision | None") -> DossierApproval | None:
        """Return the user's own decision, unless a signed one is later. A revocation that is news always is."""
        if (own := self._own.get(server)) is None:
            return None
        if signed and signed.revokes and signed.time > own.follows and not own.revoked:
            revoked_at = min(max(signed.time, own.approved), self._storage.clock())
            own = structs.replace(
                own, revoked=True, revoked_at=revoked_at, revoked_by=signed.signer, follows=signed.time
            )
            self._own.put(own)
        return own if last_seen(self._config, server) <= max(own.follows, own.decided_at) else None
