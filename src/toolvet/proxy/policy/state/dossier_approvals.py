"""Store approved dossiers. All that is enforced is copied here, so editing the project's files grants nothing more."""

from msgspec import Struct, json, structs

from toolvet.audit.dossier.model import Observation
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.proxy.policy.state.storage import Storage
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.pinning.model import CodePin


class DossierApproval(Struct, frozen=True, kw_only=True):
    """A user's approval of one server's dossier, with a copy of the parts that the proxy enforces."""

    server: str
    dossier: str
    digest: str
    """The digest of the approved dossier."""
    approved: float
    by: str | None = None
    revoked: bool = False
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


class DossierApprovals:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def get(self, server: str) -> DossierApproval | None:
        return self._storage.get_cached("endorsements", self._load).get(server)

    def all(self) -> list[DossierApproval]:
        return list(self._load().values())

    def put(self, approval: DossierApproval) -> None:
        with self._storage.invalidating_transaction():
            row = approval.server, json.encode(approval).decode()
            self._storage.execute("INSERT OR REPLACE INTO endorsements VALUES (?, ?)", *row)

    def revoke(self, server: str) -> DossierApproval:
        """Mark an approval as revoked. The record stays, or the server would look as if it was never audited."""
        with self._storage.invalidating_transaction():
            if (approval := self._load().get(server)) is None:
                raise UsageError(f'no dossier of "{one_line(server)}" is approved, so there is nothing to revoke.')
            self.put(structs.replace(approval, revoked=True))
        return approval

    def _load(self) -> dict[str, DossierApproval]:
        rows = self._storage.execute("SELECT server, endorsement FROM endorsements ORDER BY server")
        return {server: json.decode(text, type=DossierApproval) for server, text in rows}
