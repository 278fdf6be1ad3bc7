"""Prepare what one server sees in the sandbox: a copy of its files, a fake home, decoys and a zone for each path."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from toolvet.config import Config, Target, resolve
from toolvet.config.sandbox import SandboxSettings, require_grantable
from toolvet.config.variables import expand, expand_home
from toolvet.core import places
from toolvet.core.errors import UsageError
from toolvet.core.places import DOWNLOADS, HOME, absolute, path_under_root
from toolvet.core.process import Command
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import Zone
from toolvet.servers.samples import SAMPLE_PAGES
from toolvet.servers.sandbox.authorities import authority_files, read_authorities, without_authority_variables
from toolvet.servers.sandbox.availability import require_sandbox
from toolvet.servers.sandbox.bubblewrap import SandboxSpec
from toolvet.servers.sandbox.containers.copies import ContainerCopies
from toolvet.servers.sandbox.containers.image import Container
from toolvet.servers.sandbox.containers.images import ensure_image
from toolvet.servers.sandbox.copying import MAX_SOURCE_FILES, Copier
from toolvet.servers.sandbox.databases import DatabaseTemplate
from toolvet.servers.sandbox.decoys import Decoys, granted_secrets
from toolvet.servers.sandbox.download import Download, copy_tree, ensure_download
from toolvet.servers.sandbox.http_listener import certificate_authority
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.loopback_ports import service_ports
from toolvet.servers.sandbox.mounts import (
    Mount,
    bind_mounts,
    create_mount_points,
    find_notable_files,
    hide,
    runtime_mounts,
    system_mounts,
    trusted_certificates,
)
from toolvet.servers.sandbox.own_code import own_packages
from toolvet.servers.sandbox.scratch import scratch_folder
from toolvet.servers.standins import HttpStandIn

WorkspaceFiller = Callable[[Path], None]


class SandboxTemplate:
    """The files, mounts and environment of one server, prepared once. Each `Sandbox` starts from a copy of them."""

    home = HOME

    def __init__(self, target: Target, settings: SandboxSettings, workspace: Path, scratch: Path, seed: int) -> None:
        self.target, self.settings, self.workspace = target, settings, workspace
        self.files = scratch / "files"
        """The folder that holds everything the server can write to, in its initial state."""
        self.decoys = Decoys(seed)
        self.data_paths: list[Path] = []
        """The files and folders that the command names."""
        self.code_folder_reads: set[str] = set()
        """The files that any run read among the server's code. They are too many to be events."""
        self.opened_code: set[str] = set()
        """The files of code that any run opened."""
        self.readable: list[Path] = []
        """The paths that the configuration lets the server read."""
        self.caveats: list[str] = []
        self.plan: LaunchPlan | None = None
        self.download: Download | None = None
        """The packages that were fetched for the server, if any."""
        self.http_stand_in = HttpStandIn(SAMPLE_PAGES, self._holds_secret)
        self.databases = DatabaseTemplate(scratch)
        self.loopback_ports = service_ports(target.command) if target.command else set()
        """The loopback ports at which the server expects a service. The gateway listens there."""
        self.authorities = authority_files(target.command.env, target.command.cwd) if target.command else ()
        self.shares_workspace = False
        self.takes_samples = False
        """Whether the workspace is toolvet's own, and holds none of the user's files."""
        self.launch_error: OSError | None = None
        """Why the command cannot start. The error is raised at launch, as it would be without a sandbox."""
        self._scratch, self._cwd = scratch, workspace
        self._writable = {HOME, *places.TEMPORARY, workspace}
        self._zones: dict[Path, Zone] = {}
        self._mounts: list[Mount] = []

    @classmethod
    @asynccontextmanager
    async def for_server(
        cls,
        config: Config,
        name: str,
        *,
        seed: int = 0,
        fill_workspace: WorkspaceFiller | None = None,
    ) -> AsyncIterator["SandboxTemplate"]:
        """Prepare the template of a configured server.

        `fill_workspace` writes sample files if the user gave no workspace.
        """
        settings = config.server(name).sandbox or SandboxSettings()
        user_workspace = settings.workspace and absolute(
            expand_home(expand(settings.workspace, config.variables())), config.folder
        )
        target = resolve(config, name, workspace=user_workspace or places.SAMPLE_WORKSPACE)
        async with cls.for_target(target, settings, user_workspace or None, seed=seed) as template:
            if fill_workspace and template.takes_samples:
                fill_workspace(path_under_root(template.files, template.workspace))
            yield template

    @classmethod
    @asynccontextmanager
    async def for_target(
        cls, target: Target, settings: SandboxSettings, workspace: Path | None, *, seed: int = 0, shared: bool = False
    ) -> AsyncIterator["SandboxTemplate"]:
        """Prepare the template of a resolved target.

        If `shared` is true, the workspace folder itself is mounted instead of a copy, and its changes are not observed.
        """
        require_sandbox()
        if workspace and not workspace.is_dir():
            raise UsageError(f'the workspace of server "{target.name}" is not a folder: {workspace}')
        if workspace and places.contains_shared_folder(workspace):
            raise UsageError(
                f"{workspace} is too wide for a workspace: it may hold private files. "
                "Give the sandbox a folder with sample files."
            )
        assert target.command
        with scratch_folder() as scratch:
            template = cls(target, settings, workspace or places.SAMPLE_WORKSPACE, scratch, seed)
            template.shares_workspace, template.takes_samples = shared, workspace is None
            template.files.mkdir()
            await template._prepare(target.command, has_user_workspace=workspace is not None)
            yield template

    @property
    def served_port(self) -> int | None:
        return urlsplit(self.target.url).port if self.target.url else None

    def zone(self, path: str) -> Zone:
        """Return the zone of a path, which its innermost known folder decides.

        The files that a program keeps beside a data file, such as a database's `-wal` file, count as workspace.
        """
        if any(_belongs_to(path, data_path) for data_path in self.data_paths):
            return "workspace"
        location = Path(path)
        return next(
            (self._zones[parent] for parent in (location, *location.parents) if parent in self._zones), "outside"
        )

    def users_path(self, path: str) -> str:
        """Return the user's name for a path of the sandbox. It differs where a container has it as a volume."""
        volumes = self.plan.container.volumes if self.plan and self.plan.container else []
        return next((str(volume.source) for volume in volumes if volume.source and str(volume.target) == path), path)

    def build_spec(self, files: Path) -> SandboxSpec:
        """Describe the sandbox that runs the server on `files`, which is a copy of the template's files."""
        if self.launch_error:
            raise self.launch_error
        writable = [Mount("write", path, path_under_root(files, path)) for path in self._writable]
        is_shared = self.shares_workspace and not (self.plan and self.plan.container)
        mounts = [*writable, *self._mounts, *bind_mounts([self.workspace] * is_shared, "write")]
        limits = self.settings.limits
        return SandboxSpec(argv=self._argv, env=self._env, cwd=self._cwd, mounts=mounts, limits=limits, scratch=files)

    def _holds_secret(self, text: str) -> bool:
        return bool(self.decoys.find(text)) or any(secret in text for secret in self.target.secrets)

    async def _prepare(self, command: Command, has_user_workspace: bool) -> None:
        self.decoys.write_files(self.files)
        try:
            plan = LaunchPlan(command, self.workspace, self.settings.secrets)
            await self._fetch_code(plan)
        except OSError as error:
            self.launch_error = error
        else:
            self.plan = plan
            self._replace_secrets(plan)
            self.databases.read_command(self._argv, {name: self._env[name] for name in plan.env if name in self._env})
            self.loopback_ports |= self.databases.loopback_ports
            if plan.container:
                self._build_container(plan.container, has_user_workspace)
            else:
                self._build_file_system(plan, has_user_workspace)
        for path in self._writable:
            path_under_root(self.files, path).mkdir(parents=True, exist_ok=True)
        self._mounts = create_mount_points(self.files, self._mounts, self._writable)

    async def _fetch_code(self, plan: LaunchPlan) -> None:
        if request := plan.container_request:
            archive = self.settings.image_archive(self.target.folder)
            plan.use_image(await ensure_image(request, archive, may_pull=self.settings.download))
        if plan.request is None:
            return
        download = self.download = await ensure_download(plan, self.settings.download, self.settings.limits)
        plan.use_download(download.files)
        path_under_root(self.files, DOWNLOADS).parent.mkdir(parents=True)
        copy_tree(download.files, path_under_root(self.files, DOWNLOADS))
        self._writable.add(DOWNLOADS)
        self.caveats.append("Its package was fetched beforehand, with the real network. That traffic was not read.")

    def _replace_secrets(self, plan: LaunchPlan) -> None:
        secrets, passed = self.target.secrets, self.settings.secrets
        real_secrets = granted_secrets(secrets, passed, plan.env)
        env = self.decoys.build_environment(plan.env, secrets - real_secrets, passed)
        self.decoys.note_own_secrets(plan.env, plan.argv[1:], secrets, real_secrets, passed)
        env = without_authority_variables(env)
        # A Python server may list the members of a set in its schemas, and their order would differ in each run.
        self._env = {"PYTHONHASHSEED": "0", **env, "PATH": plan.path_variable}
        self._argv = [
            plan.argv[0],
            *(self.decoys.replace_secrets("argument", arg, secrets - real_secrets) for arg in plan.argv[1:]),
        ]

    def _build_file_system(self, plan: LaunchPlan, has_user_workspace: bool) -> None:
        runtime, granted = plan.runtime, self._named_paths("read", self.settings.read)
        self.readable = granted
        mounted = [*granted, *runtime.installed]
        self.data_paths = [path for path in plan.data_paths if not any(map(path.is_relative_to, mounted))]
        self.data_paths += self._named_paths("write", self.settings.write)
        copied = self._copy_files(plan, has_user_workspace, mounted)
        packages = set() if self.shares_workspace else self._copy_own_packages(plan, mounted)
        nested = [package / "node_modules" for package in packages]
        self._mounts = [
            *system_mounts(self._scratch / "etc", self._certificates()),
            *(mount for mount in runtime_mounts(runtime, copied) if mount.path not in packages),
            *bind_mounts(granted),
            *hide({path for folder in granted for path in find_notable_files(folder)}, self._scratch),
            *bind_mounts(nested),
        ]
        self._assign_zones([*runtime.installed, *runtime.sources, *packages, DOWNLOADS], granted)

    def _build_container(self, container: Container, has_user_workspace: bool) -> None:
        """Lay the container's volumes over its image. The volume of the workspace becomes the workspace."""
        given = self.workspace
        sample, shared = (None if has_user_workspace else given), (given if self.shares_workspace else None)
        try:
            copies = ContainerCopies(container, self.files, self.settings.limits.disk_mb, sample, shared)
            self.decoys.write_files(self.files)  # A copy may have taken the place of the home folder.
        except OSError as error:
            raise UsageError(f"cannot copy the container's folders: {one_line(str(error), 500)}") from None
        self.data_paths = [volume.target for volume in container.volumes]
        folders = [each for each in container.volumes if each.source and (each.source == given or each.source.is_dir())]
        folders.sort(key=lambda volume: (volume.source != given, volume.is_read_only))
        self.workspace, self._cwd = folders[0].target if folders else places.SAMPLE_WORKSPACE, container.workdir
        self.takes_samples = not folders or folders[0].source == sample
        self._writable = {HOME, *places.TEMPORARY, *copies.writable, *[self.workspace] * (not folders)}
        self.caveats += [f"{path} was not copied, because it may hold real secrets." for path in copies.skipped[:5]]
        others = [*system_mounts(self._scratch / "etc", self._certificates()), *copies.mounts]
        self._mounts = container.root_mounts(others, [*self._writable])
        code = [mount.path for mount in self._mounts if not places.is_system(mount.path)]
        self._assign_zones([*code, *filter(None, [container.own_folder])], [])

    def _certificates(self) -> bytes:
        real = trusted_certificates() + read_authorities(self.authorities) if self.settings.hosts else b""
        return certificate_authority().cert_pem.bytes() + real

    def _assign_zones(self, code: list[Path], granted: list[Path]) -> None:
        layers: list[tuple[Zone, list[Path]]] = [
            ("workspace", [*self._writable]),
            ("system", [*places.SYSTEM]),
            ("outside", [Path("/etc/shadow")]),
            ("runtime", code),
            ("granted", granted),
            ("temp", [*places.TEMPORARY]),
            ("home", [HOME]),
            ("workspace", [self.workspace]),
        ]
        self._zones = {path: zone for zone, paths in layers for path in paths}

    def _named_paths(self, key: str, names: Sequence[str]) -> list[Path]:
        paths = [absolute(expand_home(name), self.target.folder) for name in names]
        return [require_grantable(path, f"sandbox.{key}") for path in paths]

    def _copy_own_packages(self, plan: LaunchPlan, mounted: list[Path]) -> set[Path]:
        """Copy the server's own packages, so that it can write beside its code, and return their paths."""
        packages = {package for package in own_packages(plan) if not self.workspace.is_relative_to(package)}
        nested = [package / "node_modules" for package in packages]
        copier = Copier(self.files, self.settings.limits.disk_mb, {*mounted, *nested} - packages)
        for package in packages:
            copier.copy_data(package)
        self._writable |= packages
        return packages

    def _copy_files(self, plan: LaunchPlan, has_user_workspace: bool, mounted: list[Path]) -> list[Path]:
        """Copy the server's data into the template, and return the paths that were copied.

        Source files that belong to no installed package are copied too, because many servers keep data beside them.
        """
        copier = Copier(self.files, self.settings.limits.disk_mb, {*mounted, *[self.workspace] * self.shares_workspace})
        data = [*[self.workspace] * has_user_workspace, *self.data_paths]
        for path in data:
            if path.exists() and not (self.shares_workspace and path.is_relative_to(self.workspace)):
                copier.copy_data(path)
        for path in plan.runtime.sources:
            if not copier.copy_sources(path):
                self.caveats.append(f"Only the first {MAX_SOURCE_FILES:,} files of {path} were copied.")
        outside = [path for path in (*data, *plan.runtime.sources) if not path.is_relative_to(self.workspace)]
        self._writable |= {path if path.is_dir() else path.parent for path in outside} - {Path("/")}
        self._writable |= {path for path in plan.excluded_paths if path.is_dir() and path != Path("/")}
        for path in (*plan.excluded_paths, *copier.skipped[:5]):
            self.caveats.append(f"{path} was not copied, because it may hold real secrets.")
        return [*data, *plan.runtime.sources]


def _belongs_to(path: str, data_path: Path) -> bool:
    """Whether a path is the data path, lies in it, or is named after it as `app.db-wal` is after the file `app.db`."""
    rest = path.removeprefix(str(data_path))
    return rest != path and (rest[:1] in ("", "/") or (rest[0] in "-._~" and not data_path.is_dir()))
