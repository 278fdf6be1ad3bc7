"""The dossier, which is the stored record of one audit of one server.

A dossier is bound to what was audited: to the declarations by their hashes, to the package by its provenance and to
the evidence by the hash of the trace. It grants nothing. An approval is stored outside the project and names the
dossier's `digest`.
"""

import hashlib
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from toolvet.core.results import Report, Result, State
from toolvet.core.trace.sensor_events import OperationEffect
from toolvet.core.wire import Json
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.pinning.model import CodePin

FORMAT = 1


class Effect(StrEnum):
    """A kind of thing that a tool can be seen to do besides replying."""

    WRITE = "write"
    DELETE = "delete"
    SPAWN = "spawn"
    NETWORK = "network"
    SECRET_READ = "secret_read"


ServiceEffect = Literal["writes", "reads", "unknown"]


class ObservedOperation(Struct, frozen=True):
    """One operation that a tool asked of an API or a database."""

    host: str
    operation: str
    """Its name, such as `DELETE /issues/{id}` or `mutation issueArchive`."""
    effect: OperationEffect


class Observation(Struct, frozen=True, kw_only=True):
    """What one tool was seen to do."""

    server: str
    tool: str
    exercised: bool
    """Whether at least one call of the tool really worked."""
    effects: tuple[Effect, ...] = ()
    """The tool's effects. Incidental ones, such as writes to the server's own log, are left out."""
    destroys: bool = False
    """Whether the tool deleted or overwrote something that existed before the call."""
    calls: int = 0
    obstacle: str | None = None
    """Why the tool was not exercised."""
    declared: dict[str, bool] = {}
    """The hints that the tool declares, such as `readOnlyHint`."""
    sensed: bool = True
    """False if there were no sensors or one failed. `effects` may then be incomplete."""
    service: ServiceEffect | None = None
    """What the tool does to an API or a database, or None if it contacted none.

    It `writes` if some call asked for a change, whether or not that succeeded. It `reads` if a call ran to its end and
    every operation of every call only read.
    """
    operations: tuple[ObservedOperation, ...] = ()
    other_hosts: tuple[str, ...] = ()
    """The hosts that it contacted besides the server's own service."""
    activity: tuple[str, ...] = ()
    """Each file that it changed, host that it contacted and program that it started, in words."""
    doubts: tuple[str, ...] = ()
    """What it did that may be a write, such as using a socket that the sandbox lacks. With any, it is not a reader."""


class Budget(Struct, frozen=True):
    """The most calls and time that the audit of one server may use."""

    calls: int
    seconds: float


class BudgetSpent(Struct, frozen=True):
    """How much of its budget an audit used."""

    calls: int
    seconds: float
    starts: int
    """How often the server was started from fresh state."""


class AuditSummary(Struct, frozen=True, kw_only=True):
    """How the audit of one server was run."""

    server: str
    dossier: str | None
    """The id of the dossier, or None if none was saved."""
    seed: int
    sandboxed: bool
    budget: Budget
    spent: BudgetSpent
    caveats: tuple[str, ...]
    service_hosts: tuple[str, ...] = ()
    """The hosts of the server's own service that it contacted."""
    activity: tuple[str, ...] = ()
    """What the server changed, contacted and started outside its calls, in words."""
    trace: str | None = None
    """The path of the dossier's trace."""


class AuditReport(Report, kw_only=True):
    """The report of `toolvet audit`."""

    command: str = "audit"
    observed: list[Observation]
    audits: list[AuditSummary]


class Dossier(Struct, frozen=True, kw_only=True):
    """All that one audit learned of one server: its declarations, the results, and what it needs to run."""

    format: int = FORMAT
    id: str
    server: str
    created: datetime
    toolvet: str
    seed: int
    sandboxed: bool
    """False for a remote server, whose effects could not be observed."""
    provenance: Json
    """Where the server's code came from, in the form that the lock file uses."""
    inventory: Json
    """The declarations as first listed."""
    fingerprints: dict[str, str]
    """The hash of each tool's declaration, by name."""
    declarations_hash: str
    budget: Budget
    spent: BudgetSpent
    results: tuple[Result, ...]
    observed: tuple[Observation, ...]
    needs: ResourceNeeds = ResourceNeeds()
    caveats: tuple[str, ...] = ()
    """Notes on what limits the evidence, such as hosts that were let through or a budget that ran out."""
    incomplete: tuple[str, ...] = ()
    service_hosts: tuple[str, ...] = ()
    """The hosts of the server's own service that it contacted."""
    activity: tuple[str, ...] = ()
    """What the server changed, contacted and started outside its calls, in words."""
    code: CodePin | UnsetType = UNSET
    """The code that was audited. It is unset, not None, so that the digest of a dossier without it stays the same."""
    trace_sha256: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    @property
    def findings(self) -> list[Result]:
        return [result for result in self.results if result.state is State.FINDING]

    def as_report(self, trace: Path | None = None) -> AuditReport:
        summary = AuditSummary(
            server=self.server,
            dossier=self.id,
            seed=self.seed,
            sandboxed=self.sandboxed,
            budget=self.budget,
            spent=self.spent,
            caveats=self.caveats,
            service_hosts=self.service_hosts,
            activity=self.activity,
            trace=str(trace) if trace else None,
        )
        return AuditReport(
            results=list(self.results), incomplete=list(self.incomplete), observed=list(self.observed), audits=[summary]
        )

    def observation(self, tool: str) -> Observation | None:
        return next((observation for observation in self.observed if observation.tool == tool), None)
