"""Build the file system of a confined program. Each file in it is either shown as it is, or fails to open."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from toolvet.core import places
from toolvet.core.files import state_folder
from toolvet.servers.sandbox import mounts
from toolvet.servers.sandbox.confined import git
from toolvet.servers.sandbox.confined.access import Confinement
from toolvet.servers.sandbox.confined.own_data import OwnData
from toolvet.servers.sandbox.confined.protection import CONTROL_NAMES, ProtectionWatch, split_private_files
from toolvet.servers.sandbox.containers.image import Container
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.mounts import Mount, bind_mounts
from toolvet.servers.sandbox.own_code import is_small, own_packages


class ConfinedFileSystem:
    """The mounts of one run of a confined program, and what the supervisor must know about them."""

    def __init__(
        self,
        confinement: Confinement,
        plan: LaunchPlan,
        scratch: Path,
        watch: ProtectionWatch,
        key_files: Sequence[Path] = (),
    ) -> None:
        """The `key_files` are hidden wherever the program would see them."""
        self._confinement, self._plan, self._scratch, self._watch = confinement, plan, scratch, watch
        self.own_data = OwnData(confinement.data_folder or scratch / "data", confinement.own_data)
        self.hidden: list[Path] = []
        self.protected: list[Path] = []
        self.hook_folders: list[Path] = []
        self.unreachable_hooks: list[Path] = []
        self.uses_git = False
        self._git_folders: list[Path] = []
        given = [*[confinement.workspace] * confinement.has_workspace, *confinement.write]
        named = [path for path in plan.data_paths if confinement.allow_named_paths and not _within(path, given)]
        named = [path for path in named if not _within(path, confinement.read)]
        self._loose_files = [p for p in named if not p.is_dir() and places.contains_shared_folder(p.parent)]
        # A database writes its journal beside its file, so a named file's folder is writable.
        self.writable = [*given, *(p if p.is_dir() else p.parent for p in named if p not in self._loose_files)]
        self._sources = [path for path in plan.runtime.sources if not _within(path, self.writable)]
        self._readable = list(confinement.read)
        shown_code = [path for path in self._sources if not self._is_copied(path) or self.own_data.writes_in(path)]
        roots = [*self.writable, *self._readable, *shown_code]
        self.key_files = [spelling for file in key_files for spelling in _spellings(file.resolve(), roots)]

    def in_writable_folders(self, paths: Iterable[Path]) -> list[Path]:
        """Return the paths that lie in a writable folder, where only a mount can protect them."""
        return [path for path in paths if self._spellings(path)]

    def build_mounts(self, downloads: Path | None, certificates: bytes) -> list[Mount]:
        """Return all mounts. Of two at one path, the later wins."""
        confinement = self._confinement
        self._watch.watch_folders(self.writable)
        self._watch.watch_paths(spelling for path in confinement.protected for spelling in self._spellings(path))
        found = self._survey()
        tops = [*(path for path in found if path.name == ".git"), *filter(_is_git_folder, self.writable)]
        self._git_folders = [folder for top in tops for folder in _with_submodules(top)]
        git_mounts = self._prepare_git([path.parent for path in found if path.name == ".git"])
        self._choose_protected(found)
        if container := self._plan.container:
            return self._container_mounts(container, certificates, self._protection_mounts(found), git_mounts)
        given = [*bind_mounts(self._readable), *bind_mounts(self.writable, "write")]
        given += bind_mounts(path for path in confinement.read if _within(path, self.writable))
        own_data = [*self._code_mounts(downloads), *self.own_data.home(given), *self._loose_file_mounts()]
        protection = self._protection_mounts(found)
        return [
            *mounts.system_mounts(self._scratch / "etc", certificates),
            *self._temporary_mounts(),
            *self._program_mounts(),
            *self._runtime_mounts(),
            *own_data,
            *given,
            *protection,
            *_repeat_in_aliases(protection, own_data),
            *git_mounts,
            *bind_mounts(confinement.sockets, "write"),
        ]

    def _container_mounts(
        self, container: Container, certificates: bytes, protection: list[Mount], git_mounts: list[Mount]
    ) -> list[Mount]:
        """Lay the volumes over the image. Each has the protection that its folder would have at its own path."""
        image, own = container.image, container.own_folder
        volumes = self.own_data.code(own, image.locate(own)) if own and is_small(image.locate(own)) else []
        for source, target, is_read_only in container.volumes:
            if source is None:
                (empty := self._scratch / "empty").mkdir(exist_ok=True)
                volumes += self.own_data.code(target, initial if (initial := image.locate(target)).is_dir() else empty)
            elif _within(source, [*self.writable, *self._readable]):
                volumes.append(Mount("read" if is_read_only else "write", target, source))
                inner = (mount for mount in protection if mount.path.is_relative_to(source))
                shown = (mount for mount in inner if not (is_read_only and mount.kind == "write"))
                volumes += [mount._replace(path=target / mount.path.relative_to(source)) for mount in shown]
        system = mounts.system_mounts(self._scratch / "etc", certificates)
        settings = [mount for mount in git_mounts if mount.path.is_relative_to(places.HOME)]
        return container.root_mounts([*system, *self._temporary_mounts(), *self.own_data.home([]), *settings, *volumes])

    def _survey(self) -> list[Path]:
        """Find what needs protection in the folders that the program is given."""
        confinement = self._confinement
        sources = [path for path in self._sources if not self._is_copied(path)]
        roots = [*self.writable, *sources, *(confinement.read if confinement.programs is not None else ())]
        return list(
            {path: None for root in roots for path in mounts.find_notable_files(root, {*CONTROL_NAMES, ".git"})}
        )

    def _prepare_git(self, repositories: list[Path]) -> list[Mount]:
        """Find the repositories' hooks, and return the mounts that give git the user's settings."""
        confinement = self._confinement
        self.uses_git = bool(repositories) or any(Path(name).name == "git" for name in confinement.programs or ())
        if not self.uses_git or confinement.programs is None:
            return []
        settings = git.UserGitSettings(next(iter(sorted(repositories)), confinement.workspace))
        self._readable += [path for path in settings.paths.values() if not _within(path, self.writable)]
        (settings_file := self._scratch / "gitconfig").write_bytes(settings.as_file())
        for git_folder in self._git_folders:
            if _within(git_folder, self.writable) and (git_folder / "HEAD").is_file():
                with suppress(OSError):  # The folder must exist to be read-only. Otherwise the server could create it.
                    (git_folder / "hooks").mkdir()
        configured = [folder for repository in repositories if (folder := git.hooks_folder(repository))]
        self.hook_folders = [*configured, *(folder / "hooks" for folder in self._git_folders)]
        self._watch.watch_folders(self.hook_folders, for_hooks=True)
        return [Mount("read", places.HOME / ".gitconfig", settings_file), *self._unreachable_hook_mounts()]

    def _unreachable_hook_mounts(self) -> list[Mount]:
        """Stand in for each hook whose file the program was not given, which git would otherwise skip in silence.

        The file itself is not given, because a server can write the link or the setting that names it.
        """
        runtime = self._plan.runtime
        visible = [*self.writable, *self._readable, *runtime.installed, *places.SYSTEM]
        visible += [path.resolve() for path in visible]
        stand_ins = {}
        for hook in git.active_hooks(self.hook_folders):
            if missing := next((path for path in _link_chain(hook) if not _within(path, visible)), None):
                stand_ins[missing] = Mount("read", missing, mounts.blank(self._scratch, 0o111))
                self.unreachable_hooks.append(hook.resolve())
        return list(stand_ins.values())

    def _choose_protected(self, found: list[Path]) -> None:
        folder = self._confinement.data_folder
        private = [path for path in found if path.name not in (*CONTROL_NAMES, ".git")]
        shown, self.hidden = split_private_files(private, folder and folder / "tracked.json")
        self.hidden += [path for path in self.key_files if not _within(path, self.hidden)]
        wanted = [
            *self._confinement.protected,
            *shown,
            *(path for path in found if path.name in CONTROL_NAMES or (path.name == ".git" and path.is_file())),
            *(inner / name for inner in self._git_folders for name in ("config", "hooks")),
            *(folder for folder in self.hook_folders if folder not in self.writable),
            *git.active_hooks(self.hook_folders),
        ]
        spellings = {spelling for path in wanted for spelling in self._spellings(path)}
        self.protected = [path for path in spellings if not _within(path, self.hidden)]
        self._watch.watch_paths([*self.protected, *self.hidden])
        for top in (path for path in found if path.name == ".git" and self.hidden):
            self._watch.watch_index(top / "index", (path for path in self.hidden if path.is_relative_to(top.parent)))

    def _protection_mounts(self, found: list[Path]) -> list[Mount]:
        # A mount point cannot be renamed, so a server cannot swap a whole .git for one with hooks of its own.
        git_folders = [path for path in found if path.name == ".git" and path.is_dir() and not path.is_symlink()]
        return [
            *bind_mounts((path for path in git_folders if _within(path, self.writable)), "write"),
            *bind_mounts(path for path in self.protected if not path.is_symlink()),
            *mounts.hide(self.hidden, self._scratch),
        ]

    def _spellings(self, path: Path) -> set[Path]:
        """Return the paths inside writable folders at which `path` itself, or the file that it links to, appears."""
        return _spellings(path, self.writable)

    def _is_copied(self, source: Path) -> bool:
        is_withheld = not self._confinement.has_workspace and self._confinement.workspace.is_relative_to(source)
        return source.is_dir() and (is_withheld or self.own_data.writes_in(source))

    def _runtime_mounts(self) -> Iterator[Mount]:
        """Mount the runtime. Where a folder such as `node_modules` is a link that the server sees, mount its target.

        A link in a writable folder is not followed, because the server may have made it.
        """
        present = [*self.writable, *self._readable, *self._sources]
        shows_links = [path for path in present if not self._is_copied(path) or self.own_data.writes_in(path)]
        for mount in mounts.runtime_mounts(self._plan.runtime, present):
            if mount.kind == "link" or not (mount.path.is_symlink() and _within(mount.path.parent, shows_links)):
                yield mount
            elif not _within(mount.path, self.writable):
                yield from bind_mounts([places.absolute(mount.path.readlink(), mount.path.parent)])

    def _code_mounts(self, downloads: Path | None) -> Iterator[Mount]:
        confinement, own_data = self._confinement, self.own_data
        if not confinement.has_workspace:
            yield Mount("closed", confinement.workspace)
        for source in self._sources:
            if not self._is_copied(source):
                yield from bind_mounts([source])
            else:
                yield from own_data.code(source) if own_data.writes_in(source) else own_data.only_code(source)
        if downloads:
            yield Mount("write", places.DOWNLOADS, downloads)
            yield from own_data.downloaded_code(downloads)
        elif confinement.data_folder:
            for package in own_packages(self._plan):
                if not any(folder.is_relative_to(package) for folder in self.writable):
                    yield from own_data.code(package)

    def _loose_file_mounts(self) -> Iterator[Mount]:
        for folder in {file.parent for file in self._loose_files}:
            yield from self.own_data.named_files(folder, [file for file in self._loose_files if file.parent == folder])

    def _temporary_mounts(self) -> Iterator[Mount]:
        for number, path in enumerate(places.TEMPORARY):
            (folder := self._scratch / f"temporary-{number}").mkdir()
            yield Mount("write", path, folder)

    def _program_mounts(self) -> list[Mount]:
        """Hide the programs that were not approved. Hooks need them, so with a hook only the supervisor stops them."""
        if self._confinement.programs is None or git.active_hooks(self.hook_folders):
            return []
        return mounts.restrict_programs([*self._plan.runtime.programs, *self._plan.runtime.links])


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _is_git_folder(path: Path) -> bool:
    """Say whether a folder is a `.git` or a bare repository, as a linked worktree needs one to be given."""
    return (path / "HEAD").is_file() and (path / "objects").is_dir()


def _with_submodules(top: Path) -> list[Path]:
    """Return a repository's .git folder and those of its submodules."""
    submodules = (head.parent for depth in range(1, 4) for head in top.glob(f"modules/{'*/' * depth}HEAD"))
    return [top, *(folder for folder in submodules if (folder / "objects").is_dir())] if top.is_dir() else []


def _link_chain(file: Path) -> Iterator[Path]:
    """Yield each path that opening `file` passes through, from its own to the one that is not a link."""
    if file.parent.is_symlink():
        file = places.absolute(file.parent.readlink(), file.parent.parent) / file.name
    yield file
    while file.is_symlink():
        yield (file := places.absolute(file.readlink(), file.parent))


def _repeat_in_aliases(protection: list[Mount], others: list[Mount]) -> Iterator[Mount]:
    """Repeat the protection wherever a folder of the user's is mounted a second time, as in the server's home."""
    state = state_folder().resolve()
    for alias in others:
        if alias.kind in ("read", "write") and alias.path != alias.source and not alias.source.is_relative_to(state):
            for mount in protection:
                if mount.path.is_relative_to(alias.source):
                    yield mount._replace(path=alias.path / os.path.relpath(mount.path, alias.source))


def _spellings(path: Path, folders: Iterable[Path]) -> set[Path]:
    real_paths = {path.parent.resolve() / path.name, path.resolve()}
    roots = [(root, root.resolve()) for root in folders]
    return {root / real.relative_to(top) for real in real_paths for root, top in roots if real.is_relative_to(top)}
