"""Fetch and start the packages of `uvx` and `uv run`, in an environment of toolvet's own.

The packages are resolved for all platforms at once, so that a pin holds on a colleague's machine. A package that lies
in one of the user's folders is installed as editable, and so its source files are what is pinned.
"""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.package_runners import RunnerCommand, parse_runner_command
from toolvet.core.places import absolute, is_system
from toolvet.core.process import Command
from toolvet.core.python_projects import PythonProject, find_python_project, runs_script
from toolvet.core.worktrees import in_main_checkout
from toolvet.servers.sandbox.launchers.interpreters import add_python, managed_pythons
from toolvet.servers.sandbox.launchers.request import InstallSteps, PackageRequest
from toolvet.servers.sandbox.launchers.requirements import as_requirement, program_name, read_requirements
from toolvet.servers.sandbox.runtime import Runtime

VENV = "venv"
_CACHE_OPTIONS = ("--env-file", "--cache-dir", "--no-cache", "-n", "--refresh", "--refresh-package", "--reinstall")
_FILE_OPTIONS = ("-c", "--constraints", "-b", "--build-constraints", "--overrides", "--config-file")
_FOLDER_OPTIONS = ("-f", "--find-links")
_SHARED_OPTIONS = (
    *("--index", "--default-index", "-i", "--index-url", "--extra-index-url", "--no-index", "--index-strategy"),
    *("--prerelease", "--resolution", "--exclude-newer", "--exclude-newer-package", "--no-sources", "--no-build"),
    *("-C", "--config-setting", "--torch-backend", "--allow-insecure-host", "--native-tls", "--system-certs"),
    *("--no-config", "--config-file", "-b", "--build-constraints", *_FOLDER_OPTIONS),
)
_WITH_OPTIONS = ("-w", "--with", "--with-editable")
_LOCAL_REQUIREMENT = re.compile(r"(?m)^(?:-e |\S+ @ )?((?:file:|[./]).*?)(?= ;| \\$|$)")
_LIST_SEPARATOR = re.compile(r",(?![^\[]*\])\s*(?=[\w./])")


def without_uv(command: Command) -> Command:
    """Return the plain command behind a `uv run` that installs nothing, or else the command as it is."""
    runner = parse_runner_command(command.argv)
    if (
        runner is None
        or runner.name != "uv run"
        or not runner.rest
        or runner.has(*_WITH_OPTIONS, "--with-requirements", "-p", "--python")
    ):
        return command
    project, cwd = find_python_project(runner, command.cwd), absolute(runner.folder(command.cwd), command.cwd)
    if project and (project.is_script or not runner.has("--no-sync")):
        return command
    folders = [project.root.file.parent] if project else [cwd, *cwd.parents]
    program, *arguments = _program_words(runner)
    installed = (path for folder in folders if (path := folder / ".venv/bin" / program).exists())
    fallback = "python3" if program == "python" else program
    return Command([str(next(installed, fallback)), *arguments], command.env, cwd)


class PythonRequest(PackageRequest):
    def __init__(self, runner: RunnerCommand, cwd: Path) -> None:
        super().__init__(runner, cwd)
        self._launcher_path = runner.runner[0]
        self._project = find_python_project(runner, cwd) if runner.name == "uv run" else None
        options = [
            option._replace(words=(option.name, self._local_path(option.value, is_manifest=is_file)))
            if ((is_file := option.name in (*_FILE_OPTIONS, "--with-requirements")) or option.name in _FOLDER_OPTIONS)
            and option.value
            and "://" not in option.value
            else option
            for option in runner.without(*_CACHE_OPTIONS).options
        ]
        self._runner = runner = runner._replace(options=options)
        named = [spec for value in runner.values(*_WITH_OPTIONS) for spec in _LIST_SEPARATOR.split(value)]
        self.specs = [self.localize(spec) for spec in (*filter(None, [runner.package]), *named)]
        if runner.package is None:
            self.words = _program_words(runner)
        elif not runner.rest:
            raise UsageError(f"`{runner.name}` is given no program to run. Check the server's `args`.")
        else:
            self.words = runner.rest if runner.package_option else [program_name(runner.package), *runner.rest[1:]]
        source = [] if runner.package_option or not runner.package else ["--from", self.specs[0]]
        self.identity = runner._replace(rest=[*source, "python", "-c", ""]).argv[1:]
        self.identity += [spec for spec in self.specs if spec.startswith("/")]
        if self._project:
            self._add_project(self._project)

    def add_installer(self, runtime: Runtime) -> None:
        launcher = runtime.find(self._launcher_path)
        beside = launcher and runtime.find(str(launcher.resolve().with_name("uv")))
        self._uv = self.require_program(runtime, str(beside or "uv"), "Install uv, and put it on PATH.")
        add_python(runtime)
        for python in managed_pythons():
            runtime.add_program(str(python))

    async def resolve(self, steps: InstallSteps, pinned: Mapping[str, str]) -> dict[str, str]:
        # uv keeps the versions, and the hashes, that it finds in its output file.
        locked = await self._export_lock(steps)
        known = dict(read_requirements(locked))
        kept = [name for name in pinned if "==" in name and name not in known]
        (steps.files / "resolved.txt").write_text("\n".join([locked, *kept, ""]))
        wanted = map(self._requirement_line, [*self.specs, *map(str, self._own_packages)])
        (steps.files / "wanted.txt").write_text("\n".join([*wanted, ""]))
        try:
            return await self._compile(steps, self._python(pinned), pinned.get("python"))
        except OSError as error:
            # Like `uvx`, go on to a later Python if a package needs one.
            if not (needed := re.search(r"does\s+not\s+satisfy\s+Python(>=[\d.]+)", str(error))) or self._named_python:
                raise
            return await self._compile(steps, needed[1], pinned.get("python"))

    async def install(self, steps: InstallSteps) -> None:
        words = ["pip", "install", "--no-deps", "--link-mode=copy", *self._options(*_SHARED_OPTIONS)]
        await steps.run(
            [self._uv, *words, "--python", steps.root / VENV, "-r", steps.root / "resolved.txt"], self._folder
        )

    def start(self, files: Path, root: Path, words: Sequence[str], runtime: Runtime) -> list[str]:
        # Downloads of earlier releases hold the environment that `uvx` made in its cache.
        programs = [*files.glob(f"{VENV}/pyvenv.cfg"), *files.glob("uv/archive-v0/*/pyvenv.cfg")][0].with_name("bin")
        runtime.first_on_path = [seen := root / programs.relative_to(files)]
        add_python(runtime)
        # An install script could have changed this link, so it must not make any of the user's own files visible.
        python = (programs / "python").resolve()
        if python.is_file() and (is_system(python) or python in managed_pythons()):
            runtime.add_program(str((programs / "python").readlink()))
        name, *arguments = words
        if "/" in name or not ((programs / name).exists() or name == "python"):
            return [str(runtime.add_program(name)), *arguments]
        if name.startswith("python") or not _is_python_script(programs / name):
            return [str(seen / name), *arguments]
        return [str(seen / "python"), str(seen / name), *arguments]

    @property
    def source_folders(self) -> list[Path]:
        index_folders = self._options(*_FOLDER_OPTIONS)
        return [path for path in super().source_folders if str(path) not in index_folders]

    @property
    def _folder(self) -> Path | None:
        """The folder in which uv finds the project's own settings, such as its indexes."""
        return self._project.file.parent if self._project and not self._project.is_script else None

    @property
    def _own_packages(self) -> list[Path]:
        """The folders that are installed besides the dependencies from registries."""
        project = self._project
        if project is None:
            return []
        members = project.root.members if self._runner.has("--all-packages") else []
        return [file.parent for file in (*[project.file] * project.is_package, *members)]

    @property
    def _named_python(self) -> str | None:
        if named := self._runner.values("-p", "--python"):
            return named[-1]
        file = self._project.root.file.with_name(".python-version") if self._project and self._folder else None
        return next(iter(re.findall(r"(?m)^[^#\s]+", read_text(file))), None) if file and file.is_file() else None

    def _python(self, pinned: Mapping[str, str]) -> str:
        """Return the request for an interpreter. A pin's packages were resolved for its Python and all later ones."""
        limits = [self._project and self._project.python, f">={pinned.get('python', '3')}"]
        return self._named_python or ",".join(filter(None, limits))

    def _add_project(self, project: PythonProject) -> None:
        files = dict.fromkeys([project.file, project.root.file, *filter(Path.is_file, [project.lock])])
        self.manifests += files
        self.local_paths += files if project.is_script else [project.root.file.parent]
        self.local_paths += [*project.path_sources, *project.root.path_sources]
        # A script's code may change with no new download, so only its metadata counts.
        texts = [repr(project.content), *(read_text(file) for file in files if file != project.file)]
        # An environment that points at none of a checkout's files serves all worktrees of the repository.
        is_tied = project.is_package or project.root.members or project.path_sources or project.root.path_sources
        place = project.file
        if not (is_tied or "file:" in texts[0]):
            place = in_main_checkout(place)
            for option in self._runner.options:
                if option.name in ("--directory", "--project") and option.value and option.value.startswith("/"):
                    written, folder = option.words[-1], Path(option.value)
                    shared = written.replace(str(folder), str(in_main_checkout(folder)))
                    self.identity = [shared if word == written else word for word in self.identity]
        self.identity += [str(place), sha256("".join(texts).encode()).hexdigest()]

    def _local_path(self, name: str, is_manifest: bool) -> str:
        self.local_paths.append(path := absolute(name, self.cwd))
        self.manifests += [path] * is_manifest
        return str(path)

    def _options(self, *names: str) -> list[str]:
        return [word for option in self._runner.options if option.name in names for word in option.words]

    def _requirement_line(self, spec: str) -> str:
        name, bracket, extras = spec.partition("[")
        if not name.startswith("/"):
            return as_requirement(spec)
        return f"{'-e ' * Path(name).is_dir()}{Path(name).as_uri()}{bracket}{extras}"

    def _from_any_folder(self, found: re.Match[str]) -> str:
        """Rewrite a path in uv's output, which is relative to whichever `pyproject.toml` named it."""
        name, project = (
            unquote(found[1].removeprefix("file://")) if found[1].startswith("file:") else found[1],
            self._project,
        )
        files = [project.file, project.root.file, *project.root.members] if project else []
        paths = [absolute(name, folder) for folder in (*(file.parent for file in files), self.cwd)]
        known = [*self.local_paths, *(file.parent for file in files)]
        return self._requirement_line(str(next((path for path in paths if path in known), paths[0])))

    async def _export_lock(self, steps: InstallSteps) -> str:
        """Return the requirements in the project's lock, or nothing if it has none."""
        if (project := self._project) is None or not project.lock.is_file():
            return ""
        selection = [f"--script={project.file}"] if project.is_script else ["--no-default-groups", *self._selection()]
        words = ["--quiet", "export", "--frozen", *selection, *self._options("--all-packages")]
        await steps.run([self._uv, *words, "--output-file", steps.root / "resolved.txt"], self._folder)
        return (steps.files / "resolved.txt").read_text()

    async def _compile(self, steps: InstallSteps, python: str, lowest: str | None) -> dict[str, str]:
        venv: list[str | Path] = [
            "venv",
            "--no-project",
            "--relocatable",
            "--clear",
            "--python",
            python,
            steps.root / VENV,
        ]
        await steps.run([self._uv, *venv, *self._options("--native-tls", "--system-certs")])
        settings = (steps.files / VENV / "pyvenv.cfg").read_text()
        lowest = lowest or re.findall(r"(?m)^version_info *= *(\d+\.\d+)", settings)[0]
        listed = [option.words[-1] for option in self._runner.options if option.name == "--with-requirements"]
        if (project := self._project) and (project.is_script or "project" in project.content):
            listed.append(str(project.file))
        words = [
            *("pip", "compile", "--quiet", "--universal", "--generate-hashes", "--no-header", "--no-annotate"),
            *(f"--python={steps.root / VENV}", f"--python-version={lowest}", f"-o={steps.root / 'resolved.txt'}"),
            *self._options(*_SHARED_OPTIONS, "-c", "--constraints", "--overrides"),
            *(str(steps.root / "wanted.txt"), *listed, *self._selection()),
        ]
        await steps.run([self._uv, *words], self._folder)
        resolved = _LOCAL_REQUIREMENT.sub(self._from_any_folder, (file := steps.files / "resolved.txt").read_text())
        file.unlink()  # A package's build may have put a link there.
        file.write_text(resolved)
        return {"python": lowest} | dict(read_requirements(resolved))

    def _selection(self) -> list[str]:
        """Return the options that select the extras and groups that `uv run` would install."""
        project, runner = self._project, self._runner
        if project is None or project.is_script:
            return []
        defined = project.table("dependency-groups")
        default = (
            [] if runner.has("--no-default-groups") else project.table("tool", "uv").get("default-groups", ["dev"])
        )
        groups = {*(defined if runner.has("--all-groups") or default == "all" else default)}
        groups |= {*runner.values("--group", "--only-group")}
        groups -= {*runner.values("--no-group"), *["dev"] * runner.has("--no-dev")}
        extras = project.table("project", "optional-dependencies") if runner.has("--all-extras") else ()
        return [
            *(f"--extra={name}" for name in {*extras, *runner.values("--extra")} - {*runner.values("--no-extra")}),
            *(f"--group={name}" for name in sorted(groups) if name in defined),
        ]


def _program_words(runner: RunnerCommand) -> list[str]:
    if runner.has("-m", "--module"):
        return ["python", "-m", *runner.rest]
    return ["python", *runner.rest] if runs_script(runner) else runner.rest


def _is_python_script(file: Path) -> bool:
    with file.open("rb") as opened:
        head = opened.read(300)
    return head.startswith(b"#!") and b"python" in head
