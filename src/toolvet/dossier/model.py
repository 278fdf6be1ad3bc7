"""The record of one audit of one server.

It is bound to what was audited: the declarations by their hashes, the package by its provenance and the evidence by
the hash of the trace. It grants nothing. An approval lives outside the project and names the dossier's `digest`.
"""

import hashlib
from datetime import datetime
from enum import StrEnum

import msgspec
from msgspec import Struct

from toolvet.results import Report, Result, State
from toolvet.wire import Json

FORMAT = 1


class Effect(StrEnum):
    WRITE = "write"
    DELETE = "delete"
    SPAWN = "spawn"
    NETWORK = "network"
    SECRET_READ = "secret_read"


class Observation(Struct, frozen=True, kw_only=True):
    """What one tool was seen to do."""

    server: str
    tool: str
    exercised: bool
    """At least one call really did the tool's job."""
    effects: tuple[Effect, ...] = ()
    """Incidental ones, such as the server's own log, are left out."""
    destroys: bool = False
    """It deleted or overwrote something that was there before the call."""
    calls: int = 0
    obstacle: str | None = None
    """Why it was not exercised."""
    declared: dict[str, bool] = {}
    """The hints that it states, such as `readOnlyHint`."""
    sensed: bool = True
    """False where no sensor watched, or one failed: its `effects` are then not known to be all."""


class Needs(Struct, frozen=True, kw_only=True):
    """What the server used to do its work. Nothing is here that a finding objects to."""

    workspace: str | None = None
    """The user's folder that it ran on a copy of. None where toolvet supplied one."""
    read: tuple[str, ...] = ()
    """The paths that the configuration granted."""
    write: tuple[str, ...] = ()
    """The workspace and the data that its command names, each only if it was written to."""
    fleeting: tuple[str, ...] = ()
    """Files that its tools keep in its home or beside its downloaded code. Confined, they last only until it stops."""
    programs: tuple[str, ...] = ()
    """Absolute paths. The server's own command is not among them."""
    hosts: tuple[str, ...] = ()
    """Those that the configuration names and that it contacted, as `host` or `host:port`."""
    hosts_from_arguments: bool = False
    """Some tool contacted the host that its call named."""
    secrets: tuple[str, ...] = ()
    """The names of the variables that hold its own credentials."""


class Budget(Struct, frozen=True):
    calls: int
    seconds: float


class Spent(Struct, frozen=True):
    calls: int
    seconds: float
    starts: int
    """How often the server was started from fresh state."""


class Dossier(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    server: str
    created: datetime
    toolvet: str
    seed: int
    sandboxed: bool
    """False for a remote server, whose effects nobody saw."""
    provenance: Json
    """As the lock records it."""
    inventory: Json
    """The declarations as first listed."""
    fingerprints: dict[str, str]
    """The hash of each tool's declaration, by name."""
    declarations_hash: str
    budget: Budget
    spent: Spent
    results: tuple[Result, ...]
    observed: tuple[Observation, ...]
    needs: Needs = Needs()
    caveats: tuple[str, ...] = ()
    """What limits the evidence: hosts that were let through, a budget that ran out."""
    incomplete: tuple[str, ...] = ()
    trace_sha256: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    @property
    def findings(self) -> list[Result]:
        return [result for result in self.results if result.state is State.FINDING]

    def as_report(self) -> Report:
        summary = {"server": self.server, "dossier": self.id, "seed": self.seed, "sandboxed": self.sandboxed}
        summary |= {"budget": self.budget, "spent": self.spent, "caveats": self.caveats}
        sections = msgspec.to_builtins({"observed": self.observed, "audits": [summary]})
        return Report(command="audit", results=list(self.results), incomplete=list(self.incomplete), sections=sections)

    def observation(self, tool: str) -> Observation | None:
        return next((seen for seen in self.observed if seen.tool == tool), None)
