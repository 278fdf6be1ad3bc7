"""What `toolvet.yaml` can say at its top level."""

from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import field

from toolvet.config.faults import Fault
from toolvet.config.model_judge import ModelJudge
from toolvet.config.policy import Policy
from toolvet.config.scenario import Requirement, Scenario
from toolvet.config.section import Origin, Section, ToolPattern, matches
from toolvet.config.server import Server
from toolvet.config.trace import TraceSettings
from toolvet.config.watch import Watch
from toolvet.errors import UsageError
from toolvet.results import Result
from toolvet.text import did_you_mean, one_line


class Acceptance(Section):
    """A finding that stays visible and does not fail, until its date."""

    check: str
    reason: str
    tool: ToolPattern | None = None
    until: date | None = None
    origin: Origin = None

    def covers(self, result: Result) -> bool:
        """Whatever the date. `SERVER/*` also covers what is found about the server as a whole."""
        about_it = self.tool is None or matches([self.tool], result.server or "", result.tool or "")
        return about_it and fnmatchcase(result.check, self.check)


class Settings(Section, kw_only=True):
    """The sections that are the same in the file and once it is loaded."""

    accept: tuple[Acceptance, ...] = ()
    faults: tuple[Fault, ...] = ()
    judge: ModelJudge | None = None
    policy: Policy | None = None
    requirements: tuple[Requirement, ...] = ()
    trace: TraceSettings = field(default_factory=TraceSettings)
    watch: Watch = field(default_factory=Watch)


class Config(Settings, kw_only=True):
    """A loaded configuration: imports are merged, and variables are not yet expanded."""

    path: Path | None = None
    """None where the server was named on the command line."""
    sources: tuple[Path, ...] = ()
    """The hosts' files that servers came from."""
    folder: Path
    servers: dict[str, Server]
    scenarios: tuple[Scenario, ...] = ()
    skipped: dict[str, str] = {}
    """Entries of hosts' files that gave no server, and why."""
    discovered: bool = False
    """The user named none of its files, so its commands need consent."""

    @property
    def data_folder(self) -> Path:
        """Traces, dossiers, runs and history."""
        return self.folder / ".toolvet"

    @property
    def lock_path(self) -> Path:
        return self.folder / "toolvet.lock"

    def server(self, name: str) -> Server:
        if name in self.servers:
            return self.servers[name]
        if name in self.skipped:
            raise UsageError(f'server "{name}" cannot be used: {self.skipped[name]}.')
        advice = did_you_mean(name, self.servers) or f" The servers are: {', '.join(self.servers) or 'none'}."
        raise UsageError(f'there is no server "{one_line(name)}".{advice}')

    def variables(self, workspace: Path | None = None) -> dict[str, str]:
        """What `expand` knows besides the environment."""
        return {"workspace": str(workspace or self.folder), "project": str(self.folder)}
