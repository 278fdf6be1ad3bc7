"""The settings that a user can give to an audit or a fuzz run."""

from pathlib import Path

from msgspec import Struct, structs

from toolvet.audit.dossier import Budget
from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.sandbox import SandboxSettings

DEFAULT_BUDGET = Budget(calls=2000, seconds=300)
DEFAULT_TIMER_WAIT_S = 16
"""Long enough to see a timer of 15 seconds."""


class AuditOptions(Struct, frozen=True, kw_only=True):
    seed: int = 0
    budget: Budget = DEFAULT_BUDGET
    require_exercised: float = 0
    """The percentage of each server's tools that must be exercised."""
    calls: tuple[Probe, ...] = ()
    """If any are given, the audit makes only these calls and does not explore."""
    workspace: Path | None = None
    download: bool = False
    live_writes: bool | None = None
    """Whether calls may change the real services under `sandbox.hosts`. If None, only the user's own calls may."""
    timer_wait_s: float = DEFAULT_TIMER_WAIT_S
    """How long an audit waits for the server's timers, if it has any. 0 turns that off."""

    def applied_to(self, config: Config, name: str) -> Config:
        """Return the configuration with `workspace` as the named server's, and with the agreement to `download`."""
        server = config.server(name)
        if self.workspace:
            settings = structs.replace(server.sandbox or SandboxSettings(), workspace=str(self.workspace.absolute()))
            server = structs.replace(server, sandbox=settings)
        return structs.replace(config, servers=config.servers | {name: server}, download_agreed=self.download)

    def flags(self) -> list[str]:
        """Return the command-line flags that a command must repeat to reproduce a finding."""
        seed = ["--seed", str(self.seed)] if self.seed else []
        return [
            *seed,
            *(["--workspace", str(self.workspace)] if self.workspace else []),
            *["--timer-wait", f"{self.timer_wait_s:g}"] * (self.timer_wait_s > DEFAULT_TIMER_WAIT_S),
            *["--download"] * self.download,
            *["--live-writes"] * bool(self.live_writes),
        ]
