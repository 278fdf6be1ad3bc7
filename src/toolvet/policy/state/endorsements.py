"""Approved dossiers. All that is enforced is copied here, so a later edit of the project's files widens nothing."""

from msgspec import Struct, json, structs

from toolvet.dossier.model import Needs, Observation
from toolvet.errors import UsageError
from toolvet.policy.state.storage import Storage
from toolvet.text import one_line
from toolvet.wire import Json


class Endorsement(Struct, frozen=True, kw_only=True):
    server: str
    dossier: str
    digest: str
    """The dossier's."""
    approved: float
    by: str | None = None
    revoked: bool = False
    package: str
    """What is run or reached, with its version."""
    server_info: Json = {}
    instructions: str | None = None
    tools: list[Json] = []
    observed: dict[str, Observation] = {}
    needs: Needs = Needs()
    """All that a confined server gets."""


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
        """The record stays, or the server would pass for one that was never audited."""
        with self._storage.changing():
            if (endorsement := self._load().get(server)) is None:
                raise UsageError(f'no dossier of "{one_line(server)}" is approved, so there is nothing to revoke.')
            self.put(structs.replace(endorsement, revoked=True))
        return endorsement

    def _load(self) -> dict[str, Endorsement]:
        rows = self._storage.rows("SELECT server, endorsement FROM endorsements ORDER BY server")
        return {server: json.decode(text, type=Endorsement) for server, text in rows}
