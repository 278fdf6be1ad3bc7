"""Store approved dossiers. All that is enforced is copied here, so editing the project's files grants nothing more."""

from msgspec import Struct, json, structs

from toolvet.dossier.model import Needs, Observation
from toolvet.errors import UsageError
from toolvet.policy.state.storage import Storage
from toolvet.text import one_line
from toolvet.wire import Json


class Endorsement(Struct, frozen=True, kw_only=True):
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
    needs: Needs = Needs()
    """All the access that the server gets when it is confined."""


class Endorsements:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def get(self, server: str) -> Endorsement | None:
        return self._storage.remember("endorsements", self._load).get(server)

    def all(self) -> list[Endorsement]:
        return list(self._load().values())

    def put(self, endorsement: Endorsement) -> None:
        with self._storage.changing():
            row = endorsement.server, json.encode(endorsement).decode()
            self._storage.rows("INSERT OR REPLACE INTO endorsements VALUES (?, ?)", *row)

    def revoke(self, server: str) -> Endorsement:
        """Mark an approval as revoked. The record stays, or the server would look as if it was never audited."""
        with self._storage.changing():
            if (endorsement := self._load().get(server)) is None:
                raise UsageError(f'no dossier of "{one_line(server)}" is approved, so there is nothing to revoke.')
            self.put(structs.replace(endorsement, revoked=True))
        return endorsement

    def _load(self) -> dict[str, Endorsement]:
        rows = self._storage.rows("SELECT server, endorsement FROM endorsements ORDER BY server")
        return {server: json.decode(text, type=Endorsement) for server, text in rows}
