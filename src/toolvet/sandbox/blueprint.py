"""Prepare what one server sees in the sandbox: a copy of its files, a fake home, decoys and a zone for each path."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from toolvet import places
from toolvet.config import Config, Target, resolve
from toolvet.config.sandbox import SandboxSettings
from toolvet.config.variables import expand, home_expanded
from toolvet.errors import UsageError
from toolvet.places import DOWNLOADS, HOME, absolute, mirrored
from toolvet.process import Command
from toolvet.sandbox.availability import require
from toolvet.sandbox.copying import MOST_SOURCE_FILES, Copier
from toolvet.sandbox.decoys import Decoys
from toolvet.sandbox.download import copy_tree, downloaded, needs_download
from toolvet.sandbox.jail import Cell
from toolvet.sandbox.launch_plan import LaunchPlan
from toolvet.sandbox.mounts import (
    Mount,
    hidden_within,
    prepared_in,
    runtime_mounts,
    shown,
    system_mounts,
    trusted_certificates,
)
from toolvet.sandbox.scratch import scratch_folder
from toolvet.sandbox.sensors.sinkhole import Pages, authority
from toolvet.trace.sensor_events import Zone

Furnish = Callable[[Path], None]


class Blueprint:
    """The files, mounts and environment of one server, prepared once. Each `Sandbox` starts from a copy of them."""

    home = HOME

    def __init__(self, target: Target, settings: SandboxSettings, workspace: Path, scratch: Path, seed: int) -> None:
        self.target, self.settings, self.workspace = target, settings, workspace
        self.template = scratch / "files"
        """The folder that holds everything the server can write to, in its initial state."""
        self.decoys = Decoys(seed)
        self.data: list[Path] = []
        """The files and folders that the command names."""
        self.caveats: list[str] = []
        self.pages: Pages = {}
        self.shared = False
        self.failure: OSError | None = None
        """Why the command cannot start. The error is raised at launch, as it would be without a sandbox."""
        self._scratch = scratch
        self._writable = {HOME, *places.TEMPORARY, workspace}
        self._zones: dict[Path, Zone] = {}
        self._mounts: list[Mount] = []

    @classmethod
    @asynccontextmanager
    async def of(
        cls, config: Config, name: str, *, seed: int = 0, furnish: Furnish | None = None, pages: Pages | None = None
    ) -> AsyncIterator["Blueprint"]:
        """Prepare the template of a configured server.

        `fill_workspace` writes sample files if the user gave no workspace. `pages` are what the sinkhole serves.
        """
        settings = config.server(name).sandbox or SandboxSettings()
        given = settings.workspace and absolute(
            home_expanded(expand(settings.workspace, config.variables())), config.folder
        )
        target = resolve(config, name, workspace=given or places.SAMPLE_WORKSPACE)
        async with cls.around(target, settings, given or None, seed=seed) as blueprint:
            blueprint.pages = pages or {}
            if furnish and not given:
                furnish(mirrored(blueprint.template, blueprint.workspace))
            yield blueprint

    @classmethod
    @asynccontextmanager
    async def around(
        cls, target: Target, settings: SandboxSettings, workspace: Path | None, *, seed: int = 0, shared: bool = False
    ) -> AsyncIterator["Blueprint"]:
        """Prepare the template of a resolved target.

        If `shared` is true, the workspace folder itself is mounted instead of a copy, and its changes are not observed.
        """
        require()
        if workspace and not workspace.is_dir():
            raise UsageError(f'the workspace of server "{target.name}" is not a folder: {workspace}')
        if workspace and places.is_too_wide(workspace):
            raise UsageError(
                f"{workspace} is too wide for a workspace: it may hold private files. "
                "Give the sandbox a folder with sample files."
            )
        assert target.command
        with scratch_folder() as scratch:
            blueprint = cls(target, settings, workspace or places.SAMPLE_WORKSPACE, scratch, seed)
            blueprint.shared = shared
            blueprint.template.mkdir()
            await blueprint._prepare(target.command, own_workspace=workspace is not None)
            yield blueprint

    @property
    def served_port(self) -> int | None:
        return urlsplit(self.target.url).port if self.target.url else None

    def zone(self, path: str) -> Zone:
        """Return the zone of a path, which its innermost known folder decides.

        A path that starts with the name of a data file, such as a database's `-wal` file, counts as workspace.
        """
        if any(path.startswith(str(named)) for named in self.data):
            return "workspace"
        place = Path(path)
        return next((self._zones[above] for above in (place, *place.parents) if above in self._zones), "outside")

    def cell(self, files: Path) -> Cell:
        """Describe the sandbox that runs the server on `files`, which is a copy of the template's files."""
        if self.failure:
            raise self.failure
        writable = [Mount("write", path, mirrored(files, path)) for path in self._writable]
        mounts = [*writable, *self._mounts, *shown([self.workspace] * self.shared, "write")]
        limits = self.settings.limits
        return Cell(argv=self._argv, env=self._env, cwd=self.workspace, mounts=mounts, limits=limits, files=files)

    async def _prepare(self, command: Command, own_workspace: bool) -> None:
        self.decoys.plant(self.template)
        try:
            plan = LaunchPlan(command, self.workspace, self.settings.secrets)
            launcher_env = await self._download(plan) if needs_download(plan) else {}
        except OSError as error:
            self.failure = error
        else:
            self._disguise_secrets(plan, launcher_env)
            self._lay_out(plan, own_workspace)
        for path in self._writable:
            mirrored(self.template, path).mkdir(parents=True, exist_ok=True)
        self._mounts = prepared_in(self.template, self._mounts, self._writable)

    async def _download(self, plan: LaunchPlan) -> Mapping[str, str]:
        download = await downloaded(plan, self.settings.download, self.settings.limits)
        mirrored(self.template, DOWNLOADS).parent.mkdir(parents=True)
        copy_tree(download.files, mirrored(self.template, DOWNLOADS))
        self._writable.add(DOWNLOADS)
        self.caveats.append("Its package was fetched beforehand, with the real network. That step was not observed.")
        return download.env

    def _disguise_secrets(self, plan: LaunchPlan, launcher_env: Mapping[str, str]) -> None:
        secrets, passed = self.target.secrets, self.settings.secrets
        real = {secret for secret in secrets for name in passed if secret in plan.env.get(name, "")}
        env = self.decoys.environment(plan.env, secrets, passed)
        self._env = {**env, **launcher_env, "PATH": plan.runtime.path_variable}
        self._argv = [plan.argv[0], *(self.decoys.replaced("argument", word, secrets - real) for word in plan.argv[1:])]
        if self.settings.hosts:
            hosts = ", ".join(self.settings.hosts)
            self.caveats.append(f"It could reach {hosts}. Its effects there were real, and were not observed.")

    def _lay_out(self, plan: LaunchPlan, own_workspace: bool) -> None:
        runtime, folder = plan.runtime, self.target.folder
        granted = [absolute(home_expanded(path), folder) for path in self.settings.read]
        for path in granted:
            if not path.exists() or places.is_too_wide(path):
                raise UsageError(
                    f"sandbox.read names {path}, which "
                    + ("is too wide: it may hold private files." if path.exists() else "does not exist.")
                )
        in_place = [*granted, *runtime.installed]
        self.data = [path for path in plan.data if not any(map(path.is_relative_to, in_place))]
        copied = self._copy(plan, own_workspace, in_place)
        (blank := self._scratch / "blank").touch()
        certificates = authority().cert_pem.bytes() + (trusted_certificates() if self.settings.hosts else b"")
        self._mounts = [
            *system_mounts(self._scratch / "etc", certificates),
            *runtime_mounts(runtime, copied),
            *shown(granted),
            *hidden_within(granted, blank),
        ]
        layers: list[tuple[Zone, list[Path]]] = [
            ("workspace", [*self._writable]),
            ("system", [*places.SYSTEM]),
            ("outside", [Path("/etc/shadow")]),
            ("runtime", [*runtime.installed, *runtime.sources, DOWNLOADS]),
            ("granted", granted),
            ("temp", [*places.TEMPORARY]),
            ("home", [HOME]),
            ("workspace", [self.workspace]),
        ]
        self._zones = {path: zone for zone, paths in layers for path in paths}

    def _copy(self, plan: LaunchPlan, own_workspace: bool, in_place: list[Path]) -> list[Path]:
        """Copy the server's data into the template, and return the paths that were copied.

        Source files that belong to no installed package are copied too, because many servers keep data beside them.
        """
        copier = Copier(self.template, self.settings.limits.disk_mb, {*in_place, *[self.workspace] * self.shared})
        data = [*[self.workspace] * own_workspace, *self.data]
        for path in data:
            if path.exists() and not (self.shared and path.is_relative_to(self.workspace)):
                copier.data(path)
        for path in plan.runtime.sources:
            if not copier.sources(path):
                self.caveats.append(f"Only the first {MOST_SOURCE_FILES:,} files of {path} were copied.")
        outside = [path for path in (*data, *plan.runtime.sources) if not path.is_relative_to(self.workspace)]
        self._writable |= {path if path.is_dir() else path.parent for path in outside} - {Path("/")}
        self._writable |= {path for path in plan.too_wide if path.is_dir() and path != Path("/")}
        for path in (*plan.too_wide, *copier.left_out[:5]):
            self.caveats.append(f"{path} was not copied, because it may hold real secrets.")
        return [*data, *plan.runtime.sources]
