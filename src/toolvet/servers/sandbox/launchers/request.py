"""What npm's and Python's launchers have in common."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from toolvet.core.errors import UsageError
from toolvet.core.package_runners import RunnerCommand
from toolvet.core.places import absolute
from toolvet.servers.sandbox.runtime import Runtime

_LOCAL = re.compile(r"file:.*|[./].*|[^:@]+\.(?:whl|tgz|tar\.gz|zip)")


class InstallSteps(Protocol):
    """Runs the commands of one installation."""

    files: Path
    """The folder that receives the installation."""
    root: Path
    """The path at which the commands see `files`."""

    async def run(self, argv: Sequence[str | Path], cwd: Path | None = None) -> None:
        """Run a command to its end. Raises `OSError`, with its output, if it fails."""


class PackageRequest(ABC):
    """A launcher's command, as the packages that it needs and the program that it then runs."""

    def __init__(self, runner: RunnerCommand, cwd: Path) -> None:
        self.launcher, self.registry = runner.name, runner.registry
        self.cwd = absolute(runner.folder(cwd), cwd)
        """The folder from which the command's relative paths start."""
        self.specs: list[str] = []
        """The packages that the command names."""
        self.words: list[str] = []
        """The program to run, and its arguments. The program is empty if it is the package's own."""
        self.local_paths: list[Path] = []
        """The user's files and folders that the installation reads."""
        self.manifests: list[Path] = []
        """The user's files that say which packages are needed."""
        self.identity: list[str] = []
        """All that decides what is installed. Commands that agree in it share one download."""
        if not (runner.rest or runner.package_option):
            raise UsageError(f"`{runner.name}` is given no package to run. Check the server's `args`.")

    @property
    def runs(self) -> list[str]:
        """The packages and the program, with no path of this machine and no password."""
        words = [Path(word).name if word.startswith("/") else word for word in (*self.specs, self.words[0]) if word]
        return [re.sub(r"://[^/@]*@", "://", word) for word in dict.fromkeys(words)]

    @property
    def source_folders(self) -> list[Path]:
        """The user's folders from which the installed packages load their code."""
        return [path for path in self.local_paths if path.is_dir()]

    def localize(self, spec: str) -> str:
        """Make a package's specification absolute if it names a file or folder, and note that path."""
        name, bracket, extras = spec.partition("[")
        path = absolute(re.sub("^file:(//)?", "", name), self.cwd)
        if not _LOCAL.fullmatch(name) or not os.path.lexists(path):
            return spec
        self.local_paths.append(path)
        return f"{path}{bracket}{extras}"

    def require_program(self, runtime: Runtime, name: str, advice: str) -> Path:
        if runtime.find(name) is None:
            raise UsageError(
                f"toolvet needs `{Path(name).name}` for a server that starts with `{self.launcher}`. {advice}"
            )
        return runtime.add_program(name)

    @abstractmethod
    def add_installer(self, runtime: Runtime) -> None:
        """Add the programs that `resolve` and `install` start."""

    @abstractmethod
    async def resolve(self, steps: InstallSteps, pinned: Mapping[str, str]) -> dict[str, str]:
        """Choose the packages, the `pinned` ones where they fit, and return them in the form of `CodePin.packages`."""

    @abstractmethod
    async def install(self, steps: InstallSteps) -> None:
        """Install what `resolve` chose. The installer checks each archive against its hash before it runs any of it."""

    @abstractmethod
    def start(self, files: Path, root: Path, words: Sequence[str], runtime: Runtime) -> list[str]:
        """Return the command that runs `words` from the installation in `files`, which the server sees at `root`.

        What the command needs besides is added to the `runtime`.
        """
