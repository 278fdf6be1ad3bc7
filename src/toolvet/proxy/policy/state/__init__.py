"""The stored state of one configuration: its tasks, grants, tokens and approved dossiers.

The state lives in the user's private folder, keyed by the configuration's real path, so a clone of a project brings
none with it. Only an approval can come from elsewhere: see `proxy.sharing`.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from toolvet.config import Config
from toolvet.proxy.policy.state.approvals import ApprovalRequests
from toolvet.proxy.policy.state.dossier_approvals import DossierApprovals
from toolvet.proxy.policy.state.journal import WriteJournal
from toolvet.proxy.policy.state.mcp_tasks import StoredMcpTasks
from toolvet.proxy.policy.state.storage import Storage, storage_folder
from toolvet.proxy.policy.state.suspensions import Suspensions
from toolvet.proxy.policy.state.tasks import Tasks
from toolvet.proxy.policy.state.tokens import IssuedTokens
from toolvet.proxy.policy.state.waiting import WaitingCalls


class PolicyState:
    """The open state folder of one configuration, with one attribute for each kind of record."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self.storage = Storage(folder, clock)
        self.waiting = WaitingCalls(self.storage)
        self.approvals = ApprovalRequests(self.storage, self.waiting)
        self.dossier_approvals = DossierApprovals(self.storage)
        self.journal = WriteJournal(self.storage)
        self.mcp_tasks = StoredMcpTasks(self.storage)
        self.suspensions = Suspensions(self.storage)
        self.tasks = Tasks(self.storage)
        self.tokens = IssuedTokens(self.storage)

    @classmethod
    def of(cls, config: Config) -> Self:
        from toolvet.proxy.sharing.in_force import ApprovalsInForce

        state = cls(_folder_of(config))
        state.dossier_approvals = ApprovalsInForce(config, state.storage)
        return state

    @classmethod
    def for_trial(cls, config: Config, folder: Path, clock: Callable[[], float] = time.time) -> Self:
        """Create a fresh state in this folder, and copy only the approved dossiers from the real one."""
        from toolvet.core.worktrees import find_checkout

        state, checkout = cls(folder, clock), find_checkout(config.folder.resolve())
        if _folder_of(config).exists() or config.approvals_folder.exists() or (checkout and checkout.is_linked):
            with cls.of(config) as real:
                for approval in real.dossier_approvals.all():
                    state.dossier_approvals.put(approval)
        return state

    def close(self) -> None:
        self.journal.close()
        self.dossier_approvals.close()
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _folder_of(config: Config) -> Path:
    return storage_folder((config.path or config.folder).resolve())
