"""The top-level sections of `toolvet.yaml`, and the loaded `Config`."""

from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from msgspec import field

from toolvet.config.faults import Fault
from toolvet.config.model_judge import ModelJudge
from toolvet.config.policy import Policy
from toolvet.config.scenario import Requirement, Scenario
from toolvet.config.section import Origin, Section, ToolPattern, matches_tool
from toolvet.config.server import ServerConfig
from toolvet.config.trace import TraceSettings
from toolvet.config.watch import WatchSettings
from toolvet.core.errors import UsageError
from toolvet.core.results import Result
from toolvet.core.text import did_you_mean, one_line


class Acceptance(Section):
    """An entry of the `accept` list. Matching findings stay visible but do not fail, until the date `until`."""

    check: str
    reason: str
    tool: ToolPattern | None = None
    until: date | None = None
    origin: Origin = None

    def covers(self, result: Result) -> bool:
        """Return whether this entry matches the result, ignoring `until`.

        `SERVER/*` also matches results that are about the server as a whole.
        """
        tool_matches = self.tool is None or matches_tool([self.tool], result.server or "", result.tool or "")
        return tool_matches and fnmatchcase(result.check, self.check)


class CommonSections(Section, kw_only=True):
    """The sections that `ConfigFile` and `Config` share, because loading does not change them."""

    accept: tuple[Acceptance, ...] = ()
    faults: tuple[Fault, ...] = ()
    judge: ModelJudge | None = None
    policy: Policy | None = None
    requirements: tuple[Requirement, ...] = ()
    trace: TraceSettings = field(default_factory=TraceSettings)
    watch: WatchSettings = field(default_factory=WatchSettings)


class Config(CommonSections, kw_only=True):
    """A loaded configuration: imports are merged, and variables are not yet expanded."""

    path: Path | None = None
    """The configuration's file, or None if the server was named on the command line."""
    sources: tuple[Path, ...] = ()
    """The hosts' files that servers came from."""
    folder: Path
    servers: dict[str, ServerConfig]
    scenarios: tuple[Scenario, ...] = ()
    skipped: dict[str, str] = {}
    """For each entry of a host's file that toolvet cannot use, the reason."""
    discovered: bool = False
    """Whether toolvet found the hosts' files without the user naming them. If so, their servers need consent."""
    download_agreed: bool = False
    """Whether the user passed `--download`, which lets `npx` and `uvx` fetch the package of any sandboxed server."""

    @property
    def data_folder(self) -> Path:
        """The folder that holds traces, dossiers, runs and the health history."""
        return self.folder / ".toolvet"

    @property
    def lock_path(self) -> Path:
        return self.folder / "toolvet.lock"

    @property
    def approvals_folder(self) -> Path:
        """The folder that holds the signed approvals."""
        return self.folder / f"{self.path.stem if self.path else 'toolvet'}.approvals"

    def signed_approval_path(self, server: str) -> Path:
        return self.approvals_folder / f"{quote(server, safe='')}.signed"

    def server(self, name: str) -> ServerConfig:
        if name in self.servers:
            return self.servers[name]
        if name in self.skipped:
            raise UsageError(f'server "{name}" cannot be used: {self.skipped[name]}.')
        advice = did_you_mean(name, self.servers) or f" The servers are: {', '.join(self.servers) or 'none'}."
        raise UsageError(f'there is no server "{one_line(name)}".{advice}')

    def name_one_server(self, name: str | None) -> str:
        """Return the name that was given. It may be left out if there is only one server."""
        if not name and len(self.servers) != 1:
            raise UsageError(f"name one of the servers: {', '.join(self.servers) or 'there is none'}.")
        return name or next(iter(self.servers))

    def variables(self, workspace: Path | None = None) -> dict[str, str]:
        """Return the built-in variables, which `expand` uses in addition to the environment."""
        return {"workspace": str(workspace or self.folder), "project": str(self.folder)}
