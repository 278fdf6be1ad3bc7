"""Store approved dossiers. All that is enforced is copied here, so editing the project's files grants nothing more."""

from typing import NamedTuple

from msgspec import Struct, json, structs

from toolvet.audit.dossier.model import Observation
from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.proxy.policy.state.storage import Storage
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.pinning.model import CodePin


class DeclarationPins(NamedTuple):
    """The fingerprints of a server's declarations, which are the same on every machine."""

    tools: dict[str, list[str]]
    instructions: str


class DossierApproval(Struct, frozen=True, kw_only=True):
    """A user's approval of one server's dossier, with a copy of the parts that the proxy enforces."""

    server: str
    dossier: str
    digest: str
    """The digest of the approved dossier."""
    approved: float
    by: str | None = None
    revoked: bool = False
    revoked_at: float | None = None
    """When the server was last revoked. A later approval keeps it, so that earlier ones in worktrees stay revoked."""
    revoked_by: str | None = None
    package: str
    """The package, command or URL that was approved, with its version."""
    server_info: Json = {}
    instructions: str | None = None
    tools: list[Json] = []
    observed: dict[str, Observation] = {}
    needs: ResourceNeeds = ResourceNeeds()
    """All the access that the server gets when it is confined."""
    code: CodePin | None = None
    """The only code that may run. None for a remote server, and if the dossier is older than such pins."""
    is_signed: bool = False
    """Whether it comes from a signed file. It then has `pins` in place of `tools` and `instructions`."""
    pins: DeclarationPins | None = None
    follows: float = 0
    """The time of the newest signed decision that the user had seen when they made this one."""
    signed_with: bytes | None = None
    """The path of the key with which the user shared it."""
    series: str | None = None
    checkout: bytes | None = None
    """The path of the git checkout in which it was made."""

    @property
    def decided_at(self) -> float:
        return (self.revoked and self.revoked_at) or self.approved


class DossierApprovals:
    """The approvals in one state folder."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def get(self, server: str) -> DossierApproval | None:
        return self._storage.get_cached("endorsements", self._load).get(server)

    def why_refused(self, server: str) -> str | None:
        """Say why the signed approval that the project has for a server does not hold, and what to do."""
        return None

    def judge_by(self, config: Config) -> None:
        """Compare signed approvals with this configuration from now on, since it is the one that is enforced."""

    def close(self) -> None:
        pass

    def all(self) -> list[DossierApproval]:
        return list(self._load().values())

    def put(self, approval: DossierApproval) -> None:
        with self._storage.invalidating_transaction():
            row = approval.server, json.encode(approval).decode()
            self._storage.execute("INSERT OR REPLACE INTO endorsements VALUES (?, ?)", *row)

    def revoke(self, server: str, by: str | None = None) -> DossierApproval:
        """Mark an approval as revoked. The record stays, or the server would look as if it was never audited."""
        with self._storage.invalidating_transaction():
            if self.why_refused(server) or (approval := self.get(server)) is None:
                raise UsageError(f'no dossier of "{one_line(server)}" is approved, so there is nothing to revoke.')
            self.put(structs.replace(approval, revoked=True, revoked_at=self._storage.clock(), revoked_by=by))
        return approval

    def _load(self) -> dict[str, DossierApproval]:
        rows = self._storage.execute("SELECT server, endorsement FROM endorsements ORDER BY server")
        return {server: json.decode(text, type=DossierApproval) for server, text in rows}
