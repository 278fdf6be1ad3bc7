"""What `toolvet.yaml` can say at its top level."""

from datetime import date
from pathlib import Path

from msgspec import Struct, field

from toolvet.config.faults import Fault
from toolvet.config.policy import Policy
from toolvet.config.scenario import Scenario
from toolvet.config.section import Section
from toolvet.config.server import Server
from toolvet.config.trace import TraceSettings
from toolvet.config.watch import Watch


class Acceptance(Section):
    check: str
    reason: str
    tool: str | None = None
    until: date | None = None


class Config(Struct, frozen=True, kw_only=True):
    """A loaded configuration: imports are merged, and variables are not yet expanded."""

    path: Path | None = None
    """None where the server was named on the command line."""
    folder: Path
    servers: dict[str, Server]
    accept: tuple[Acceptance, ...] = ()
    faults: tuple[Fault, ...] = ()
    policy: Policy | None = None
    trace: TraceSettings = field(default_factory=TraceSettings)
    watch: Watch = field(default_factory=Watch)
    scenarios: tuple[Scenario, ...] = ()

    @property
    def data_folder(self) -> Path:
        """Traces, dossiers, runs and history."""
        return self.folder / ".toolvet"

    @property
    def lock_path(self) -> Path:
        return self.folder / "toolvet.lock"
