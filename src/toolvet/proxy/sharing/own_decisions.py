"""Make a user's own approvals and revocations hold in all worktrees of the repository in which they were made.

A checkout's own approval comes first, so two branches can run two releases. A revocation in any checkout ends every
earlier approval. Linked worktrees tell the others through one store for the whole repository.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from msgspec import structs

from toolvet.config import Config
from toolvet.config.sandbox import SandboxSettings
from toolvet.config.variables import expand_home
from toolvet.contract.placeholders import PlaceholderFilter
from toolvet.core.places import absolute
from toolvet.core.trace import Masker
from toolvet.core.worktrees import find_checkout
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval, DossierApprovals
from toolvet.proxy.policy.state.storage import Storage, storage_folder


class OwnDecisions:
    """The decisions that the user made about one configuration, in this checkout or in another."""

    def __init__(self, config: Config, storage: Storage) -> None:
        self._config = config
        self._exits = ExitStack()
        self._here = DossierApprovals(storage)
        self._stores = [self._here]
        """This checkout's store, the main checkout's and the repository's. Locks are always taken in this order."""
        path = (config.path or config.folder).resolve()
        self._checkout = checkout = find_checkout(path.parent) if config.path else None
        if checkout is None:
            return
        if checkout.is_linked and checkout.main_top:
            self._stores.append(self._open(checkout.main_top / path.relative_to(checkout.top), storage))
        shared_path = checkout.repository / "worktrees" / path.relative_to(checkout.top)
        if checkout.is_linked or storage_folder(shared_path).exists():
            self._stores.append(self._open(shared_path, storage))

    def servers(self) -> set[str]:
        return {approval.server for store in self._stores for approval in store.all()}

    def records(self, server: str) -> list[DossierApproval | None]:
        """Return what each store holds. The result is cheap to get, and changes whenever that of `get` does."""
        return [store.get(server) for store in self._stores]

    def get(self, server: str) -> DossierApproval | None:
        here, *elsewhere = self.records(server)
        if here and here.revoked and here.revoked_at is None:
            return here  # An earlier release kept no time, so no approval is known to be later.
        others = sorted(filter(None, elsewhere), key=lambda record: -record.decided_at)
        records = [*filter(None, [here]), *map(self._move_here, others)]
        last_revoked = max(records, key=lambda record: record.revoked_at or 0, default=None)
        if last_revoked is None:
            return None
        valid = (each for each in records if not each.revoked and each.approved >= (last_revoked.revoked_at or 0))
        return next(valid, structs.replace(last_revoked, revoked=True))

    def put(self, approval: DossierApproval) -> None:
        earlier = self._here.get(approval.server)
        if approval.revoked_at is None and earlier:
            approval = structs.replace(approval, revoked_at=earlier.revoked_at)
        approval = structs.replace(approval, checkout=self._checkout and os.fsencode(self._checkout.top))
        is_linked = self._checkout is not None and self._checkout.is_linked
        # The main checkout is told of a revocation itself, as its proxies may have started before there was a worktree.
        others = self._stores[1:] if approval.revoked else self._stores[-1:] * is_linked
        for store in (self._here, *others):
            store.put(approval)

    def close(self) -> None:
        self._exits.close()

    def _open(self, path: Path, like: Storage) -> DossierApprovals:
        storage = Storage(storage_folder(path), like.clock)
        self._exits.callback(storage.close)
        return DossierApprovals(storage)

    def _move_here(self, approval: DossierApproval) -> DossierApproval:
        """Give the server this checkout's folders in place of those of the checkout in which it was approved."""
        assert self._checkout
        needs, top = approval.needs, self._checkout.top
        source = Path(os.fsdecode(approval.checkout)) if approval.checkout else self._checkout.main_top or top
        entry = self._config.servers.get(approval.server)
        settings = (entry and entry.sandbox) or SandboxSettings()
        named = {
            absolute(expand_home(each), self._config.folder)
            for each in (settings.workspace or "", *settings.read, *settings.write)
        }

        def move(paths: Iterable[str]) -> tuple[str, ...]:
            return tuple(
                str(top / path.relative_to(source) if path.is_relative_to(source) and path not in named else path)
                for path in map(Path, paths)
            )

        moved = structs.replace(
            needs,
            workspace=needs.workspace and move([needs.workspace])[0],
            read=move(needs.read),
            writable=move(needs.writable),
            own_data=tuple(dict.fromkeys([*move(needs.own_data), *needs.own_data])),
            programs=tuple(dict.fromkeys([*move(needs.programs), *needs.programs])),
        )
        # A server may name its folder in its declarations.
        rename = PlaceholderFilter(Masker(), [(str(top), source)])
        return structs.replace(
            approval, needs=moved, tools=rename(approval.tools), instructions=rename(approval.instructions)
        )
