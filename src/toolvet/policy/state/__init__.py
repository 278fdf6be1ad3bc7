"""The stored state of one configuration: its tasks, grants, tokens and approved dossiers.

The state lives in the user's private folder, keyed by the configuration's real path, so a clone of a project brings
none with it.
"""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from toolvet.config import Config
from toolvet.files import state_folder
from toolvet.policy.state.approvals import Approvals
from toolvet.policy.state.endorsements import Endorsements
from toolvet.policy.state.journal import Journal
from toolvet.policy.state.storage import Storage
from toolvet.policy.state.suspensions import Suspensions
from toolvet.policy.state.tasks import Tasks
from toolvet.policy.state.tokens import Tokens


class State:
    """The open state folder of one configuration, with one attribute for each kind of record."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self.storage = Storage(folder, clock)
        self.approvals = Approvals(self.storage)
        self.endorsements = Endorsements(self.storage)
        self.journal = Journal(self.storage)
        self.suspensions = Suspensions(self.storage)
        self.tasks = Tasks(self.storage)
        self.tokens = Tokens(self.storage)

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(_folder_of(config))

    @classmethod
    def for_trial(cls, config: Config, folder: Path, clock: Callable[[], float] = time.time) -> Self:
        """Create a fresh state in this folder, and copy only the approved dossiers from the real one."""
        state = cls(folder, clock)
        if _folder_of(config).exists():
            with cls.of(config) as real:
                for endorsement in real.endorsements.all():
                    state.endorsements.put(endorsement)
        return state

    def close(self) -> None:
        self.journal.close()
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _folder_of(config: Config) -> Path:
    place = os.fsencode((config.path or config.folder).resolve())
    return state_folder() / "policy" / hashlib.sha256(place).hexdigest()[:24]
