"""Find the code that a command needs: its interpreter, packages and scripts. Only that is visible in the sandbox."""

import errno
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from toolvet.core.places import SYSTEM_PROGRAMS, absolute, contains_shared_folder, is_system

SCRIPT_SUFFIXES = (".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".pl", ".php", ".jar", ".dll")
_PACKAGE_FOLDERS = ("node_modules", ".venv", "venv")


class Runtime:
    """The programs, installations and source files that a command needs in order to start."""

    def __init__(self, search_path: str, cwd: Path) -> None:
        self.installed: set[Path] = set()
        """Installed interpreters and packages, which are mounted read-only."""
        self.sources: set[Path] = set()
        """Scripts that belong to no installed package, and the folders that they import from."""
        self.links: dict[Path, Path] = {}
        self.programs: list[Path] = []
        """Every program that takes part in starting the command, under the path by which it is started."""
        self.first_on_path: list[Path] = []
        """The folders that hold the programs of fetched packages."""
        self._search_path = search_path
        self._cwd = cwd

    @property
    def path_variable(self) -> str:
        own = (program.parent for program in self.programs if not is_system(program))
        folders = [*self.first_on_path, *own, *SYSTEM_PROGRAMS]
        return os.pathsep.join(map(str, dict.fromkeys(folders)))

    def find(self, name: str) -> Path | None:
        found = shutil.which(absolute(name, self._cwd) if "/" in name else name, path=self._search_path)
        return _resolve_shim(Path(found).absolute(), self._cwd) if found else None

    def add_program(self, name: str) -> Path:
        """Add a program by name, and return its path. Raises `FileNotFoundError` if it does not exist."""
        if (program := self.find(name)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if program not in self.programs:
            self.programs.append(program)
            self.add_file(program)
        return program

    def add_file(self, file: Path) -> None:
        """Add a program or script, each link that leads to it, and its interpreter."""
        while file.is_symlink():
            self._add_installation(file)
            self.links[file] = file = absolute(file.readlink(), file.parent.resolve())
        if not self._add_installation(file):
            self._add_standalone_file(file)
        for interpreter in shebang_programs(file):
            with suppress(FileNotFoundError):
                self.add_program(interpreter)

    def add_sources(self, folder: Path) -> None:
        if not contains_shared_folder(folder) and not is_system(folder):
            self.sources.add(folder)
            self.installed.update(folder / name for name in _PACKAGE_FOLDERS if (folder / name).is_dir())

    def _add_installation(self, file: Path) -> bool:
        prefix = file.parent.parent
        if is_system(file):
            return True
        if "node_modules" in file.parts:
            self._add_installed_folder(Path(*file.parts[: file.parts.index("node_modules") + 1]))
        elif (prefix / "pyvenv.cfg").is_file():
            self._add_venv(prefix)
        elif file.parent.name == "bin" and has_interpreter(prefix):
            self._add_installed_folder(prefix)
        else:
            return False
        return True

    def _add_venv(self, venv: Path) -> None:
        if venv not in self.installed:
            self._add_installed_folder(venv)
            for base in re.findall(r"(?m)^home *= *(.+)$", (venv / "pyvenv.cfg").read_text(errors="replace")):
                self._add_installed_folder(Path(base.strip()).parent)
            self.add_file(venv / "bin/python")
            for source in _editable_sources(venv):
                self._add_installed_folder(source)

    def _add_standalone_file(self, file: Path) -> None:
        if file.suffix not in SCRIPT_SUFFIXES and not shebang_programs(file):
            self.installed.add(file)
            return
        self.sources.add(file)
        self.add_sources(_import_root(file))
        if file.suffix.endswith(("js", "ts")):
            self.installed.update(
                parent / "node_modules" for parent in file.parents if (parent / "node_modules").is_dir()
            )

    def _add_installed_folder(self, folder: Path) -> None:
        if not contains_shared_folder(folder):
            self.installed.update(path for path in (folder, folder.resolve()) if not is_system(path))


def _resolve_shim(program: Path, cwd: Path) -> Path:
    """Resolve a shim of pyenv or a similar manager to the real program.

    A shim chooses the program from files in the user's home, which the sandbox lacks, so the manager is asked first.
    """
    if program.parent.name != "shims":
        return program
    root = program.parent.parent
    name = root.name.lstrip(".")
    if (manager := shutil.which(name) or shutil.which(root / "bin" / name)) is None:
        return program
    completed = subprocess.run([manager, "which", program.name], cwd=cwd, capture_output=True, text=True)
    return Path(completed.stdout.strip()) if completed.returncode == 0 else program


def is_interpreter(name: str) -> bool:
    """Say whether a program of this name only runs the code that it is given."""
    return (
        re.fullmatch(r"(?:python|pypy|node|bun|deno|uv|ruby|perl|php|java|dotnet|go|(?:ba|da|z)?sh)[\d.]*", name)
        is not None
    )


def has_interpreter(prefix: Path) -> bool:
    known = ("python3", "node", "ruby", "java", "php", "perl", "deno", "bun")
    found = (prefix / "conda-meta").is_dir() or any((prefix / "bin" / name).exists() for name in known)
    return found and not contains_shared_folder(prefix)


def shebang_programs(file: Path) -> list[str]:
    """Return the programs in a script's `#!` line. For `#!/usr/bin/env node`, these are both `env` and `node`."""
    try:
        with file.open("rb") as opened:
            first_line = opened.readline(512)
    except OSError:
        return []
    words = [word for word in os.fsdecode(first_line[2:]).split() if not word.startswith("-") and "=" not in word]
    return words[: 1 + words[0].endswith("/env")] if first_line.startswith(b"#!") and words else []


def _import_root(script: Path) -> Path:
    if script.suffix == ".py":
        packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), script.parents))
        return packages[-1] if packages else script.parent
    return next((parent for parent in script.parents[:3] if (parent / "package.json").exists()), script.parent)


def _editable_sources(venv: Path) -> Iterator[Path]:
    for packages in venv.glob("lib/python*/site-packages"):
        paths = [line for file in packages.glob("*.pth") for line in file.read_text(errors="replace").splitlines()]
        for finder in packages.glob("__editable__*.py"):
            paths += re.findall(r"'(/[^']+)'", finder.read_text(errors="replace"))
        yield from (Path(name) for name in paths if name.startswith("/") and Path(name).is_dir())
