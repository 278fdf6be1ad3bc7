"""Fetch and start the packages of `uvx` and `uv run`, in an environment of toolvet's own.

The packages are resolved for all platforms at once, so that a pin holds on a colleague's machine. A package that lies
in one of the user's folders is installed as editable, and so its source files are what is pinned.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.package_runners import RunnerCommand, parse_runner_command
from toolvet.core.places import absolute, is_system
from toolvet.core.process import Command
from toolvet.core.python_projects import PythonProject, find_python_project, runs_script
from toolvet.servers.sandbox.launchers.request import InstallSteps, PackageRequest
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
_NAME = re.compile(r"[\w.-]+")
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
            self.words = runner.rest if runner.package_option else [_program_name(runner.package), *runner.rest[1:]]
        source = [] if runner.package_option or not runner.package else ["--from", self.specs[0]]
        self.identity = runner._replace(rest=[*source, "python", "-c", ""]).argv[1:]
        self.identity += [spec for spec in self.specs if spec.startswith("/")]
        if self._project:
            self._add_project(self._project)

    def add_installer(self, runtime: Runtime) -> None:
        launcher = runtime.find(self._launcher_path)
        beside = launcher and runtime.find(str(launcher.resolve().with_name("uv")))
        self._uv = self.require_program(runtime, str(beside or "uv"), "Install uv, and put it on PATH.")
        _add_python(runtime)
        for python in _managed_pythons():
            runtime.add_program(str(python))

    async def resolve(self, steps: InstallSteps, pinned: Mapping[str, str]) -> dict[str, str]:
        if self._project and self._project.lock.is_file():
            selection: list[str | Path] = (
                ["--script", self._project.file] if self._project.is_script else ["--all-packages"]
            )
            everything = [] if self._project.is_script else ["--all-extras", "--all-groups"]
            export: list[str | Path] = [
                "export",
                "--frozen",
                *selection,
                *everything,
                "--output-file",
                steps.root / "resolved.txt",
            ]
            await steps.run([self._uv, "--quiet", *export], self._folder)
        # uv keeps the versions, and the hashes, that it finds in its output file.
        resolved = steps.files / "resolved.txt"
        locked = resolved.read_text() if resolved.exists() else ""
        kept = [name for name in pinned if "==" in name and name not in dict(_read_requirements(locked))]
        resolved.write_text("\n".join([locked, *kept, ""]))
        lines = [
            f"-e {spec}" if Path(spec.partition("[")[0]) in self.source_folders else _requirement(spec)
            for spec in self.specs
        ]
        lines += [f"-e {each}" for each in self._own_packages]
        (steps.files / "wanted.txt").write_text(
            "\n".join([*(line.replace("-e /", "-e file:///") for line in lines), ""])
        )
        try:
            return await self._compile(steps, self._python(pinned), pinned.get("python"))
        except OSError as error:
            # Like `uvx`, go on to a later Python if a package needs one.
            if not (needed := re.search(r"does\s+not\s+satisfy\s+Python(>=[\d.]+)", str(error))) or self._named_python:
                raise
            return await self._compile(steps, needed[1], pinned.get("python"))

    async def install(self, steps: InstallSteps) -> None:
        where: list[str | Path] = ["--python", steps.root / VENV, "--link-mode=copy"]
        words: list[str | Path] = ["pip", "install", "--no-deps", "-r", steps.root / "resolved.txt", *where]
        await steps.run([self._uv, *words, *self._options(*_SHARED_OPTIONS)], self._folder)

    def start(self, files: Path, root: Path, words: Sequence[str], runtime: Runtime) -> list[str]:
        # Downloads of earlier releases hold the environment that `uvx` made in its cache.
        programs = [*files.glob(f"{VENV}/pyvenv.cfg"), *files.glob("uv/archive-v0/*/pyvenv.cfg")][0].with_name("bin")
        runtime.first_on_path = [seen := root / programs.relative_to(files)]
        _add_python(runtime)
        # An install script could have changed this link, so it must not make any of the user's own files visible.
        python = (programs / "python").resolve()
        if python.is_file() and (is_system(python) or python in _managed_pythons()):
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
        project = self._project
        if project is None or project.is_script:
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
        self.identity += [str(project.file), sha256("".join(texts).encode()).hexdigest()]

    def _local_path(self, name: str, is_manifest: bool) -> str:
        self.local_paths.append(path := absolute(name, self.cwd))
        self.manifests += [path] * is_manifest
        return str(path)

    def _options(self, *names: str) -> list[str]:
        return [word for option in self._runner.options if option.name in names for word in option.words]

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
        words: list[str | Path] = [
            *("pip", "compile", "--quiet", "--universal", "--generate-hashes", "--no-header", "--no-annotate"),
            *("--python", steps.root / VENV, "--python-version", lowest, "-o", steps.root / "resolved.txt"),
            *self._options(*_SHARED_OPTIONS, "-c", "--constraints", "--overrides"),
            *(steps.root / "wanted.txt", *listed, *self._project_inputs()),
        ]
        await steps.run([self._uv, *words], self._folder)
        return {"python": lowest} | dict(_read_requirements((steps.files / "resolved.txt").read_text()))

    def _project_inputs(self) -> list[str]:
        """Return the arguments that select the dependencies, extras and groups that `uv run` would install."""
        project, runner = self._project, self._runner
        if project is None or project.is_script:
            return [str(project.file)] if project else []
        defined = project.table("dependency-groups")
        default = (
            [] if runner.has("--no-default-groups") else project.table("tool", "uv").get("default-groups", ["dev"])
        )
        groups = {*(defined if runner.has("--all-groups") or default == "all" else default)}
        groups |= {*runner.values("--group", "--only-group")}
        groups -= {*runner.values("--no-group"), *["dev"] * runner.has("--no-dev")}
        extras = project.table("project", "optional-dependencies") if runner.has("--all-extras") else ()
        return [
            *[str(project.file)] * ("project" in project.content),
            *(f"--extra={name}" for name in {*extras, *runner.values("--extra")} - {*runner.values("--no-extra")}),
            *(f"--group={name}" for name in sorted(groups) if name in defined),
        ]


def _program_words(runner: RunnerCommand) -> list[str]:
    if runner.has("-m", "--module"):
        return ["python", "-m", *runner.rest]
    return ["python", *runner.rest] if runs_script(runner) else runner.rest


def _program_name(spec: str) -> str:
    """Return the program that `uvx` runs for a package: the one that is named after it."""
    if ":" in spec.partition("@")[0] or spec.startswith((".", "/")) or spec.endswith(".whl"):
        last = re.sub(r"(\.git)?(@[^/]*)?(#.*)?$", "", spec.rstrip("/")).rpartition("/")[2]
        return last.partition("-")[0].replace("_", "-") if last.endswith(".whl") else last
    return found[0] if (found := _NAME.match(spec)) else spec


def _requirement(spec: str) -> str:
    """Rewrite the `NAME@VERSION` and `NAME@latest` of `uvx` as requirements."""
    return re.sub(r"^([\w.\[\],-]+)@(?=v?\d[^/:]*$)", r"\1==", spec.removesuffix("@latest"))


def _read_requirements(text: str) -> Iterator[tuple[str, str]]:
    """Yield each requirement with the hash of its only file, or one hash over the hashes of all of its files."""
    for line in text.replace("\\\n", " ").splitlines():
        hashes = sorted(set(re.findall(r"--hash=(\S+)", line)))
        commit = re.search(r"git\+\S+@([0-9a-f]{40})", line)
        if (name := re.match(r"\w[\w.-]*(==\S+)?", line)) is None and not hashes:
            continue
        key = name[0] if name and not line.startswith("file:") else Path(line.split(" --hash")[0].strip()).name
        if len(hashes) > 1:
            yield key, f"sha256-of-all:{sha256(' '.join(hashes).encode()).hexdigest()}"
        else:
            yield key, hashes[0] if hashes else commit[1] if commit else "unhashed"


def _add_python(runtime: Runtime) -> None:
    """Add a Python that lies outside any virtual environment."""
    if python := runtime.find("python3"):
        runtime.add_program(str(python.resolve()))


def _managed_pythons() -> list[Path]:
    """Return the Pythons that the user's uv has installed, so that a sandbox need not fetch them again."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    folder = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    return sorted({python.resolve() for python in folder.glob("*/bin/python3")}, reverse=True)


def _is_python_script(file: Path) -> bool:
    with file.open("rb") as opened:
        head = opened.read(300)
    return head.startswith(b"#!") and b"python" in head
