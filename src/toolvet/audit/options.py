"""What the user can set about an audit."""

from pathlib import Path

from msgspec import Struct, structs

from toolvet.config import Config
from toolvet.config.probe import Probe
from toolvet.config.sandbox import SandboxSettings
from toolvet.dossier import Budget

DEFAULT_BUDGET = Budget(calls=2000, seconds=300)


class Options(Struct, frozen=True, kw_only=True):
    seed: int = 0
    budget: Budget = DEFAULT_BUDGET
    require_exercised: float = 0
    """In percent of each server's tools."""
    calls: tuple[Probe, ...] = ()
    """Make these and no others."""
    workspace: Path | None = None
    download: bool = False

    def applied_to(self, config: Config, name: str) -> Config:
        server = config.server(name)
        settings = server.sandbox or SandboxSettings()
        workspace = str(self.workspace.absolute()) if self.workspace else settings.workspace
        settings = structs.replace(settings, workspace=workspace, download=settings.download or self.download)
        changed = structs.replace(server, sandbox=settings) if self.workspace or self.download else server
        return structs.replace(config, servers=config.servers | {name: changed})

    def flags(self) -> list[str]:
        """Those that a reproduction needs too."""
        seed = ["--seed", str(self.seed)] if self.seed else []
        return [
            *seed,
            *(["--workspace", str(self.workspace)] if self.workspace else []),
            *["--download"] * self.download,
        ]
