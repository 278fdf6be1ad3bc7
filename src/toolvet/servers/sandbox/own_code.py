"""Find the package that holds a server's own code, as opposed to its interpreter and its dependencies.

Many servers write there: a log at import, or their data by default. The sandbox gives them a private copy of it.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

from toolvet.core.files import state_folder
from toolvet.core.places import is_private_name
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.runtime import SCRIPT_SUFFIXES

MAX_FILES = 3_000
_MAX_PACKAGE_BYTES = 32 * 2**20
PACKAGE_MANAGERS = ("npm", "corepack", "pnpm", "yarn")
_PACKAGE_FOLDERS = ("node_modules", "site-packages", "dist-packages")


def own_packages(plan: LaunchPlan) -> set[Path]:
    """Return the installed packages that the command runs, if they are small enough to copy."""
    code = (*plan.runtime.links, *plan.runtime.programs, *map(Path, filter(os.path.isabs, plan.argv)))
    files = {file.resolve() for file in code if os.path.isfile(file)}  # noqa: PTH113 (it never raises)
    modules = [name for flag, name in pairwise(plan.argv) if flag == "-m"]
    modules += [name for file in files for name in _console_script_module(file)]
    packages = {package for file in files if (package := package_of(file)) and package.name not in PACKAGE_MANAGERS}
    packages.update(folder for name in modules for folder in _python_package(name.partition(".")[0], plan))
    return {package for package in packages if package.is_dir() and is_small(package)}


def package_of(path: Path) -> Path | None:
    """Return the folder of the npm or Python package that holds `path`, if one does."""
    for index in reversed(range(len(path.parts) - 2)):
        if path.parts[index] in _PACKAGE_FOLDERS:
            return Path(*path.parts[: index + 2 + path.parts[index + 1].startswith("@")])
    return None


def is_code_file(file: Path) -> bool:
    return file.suffix in (*SCRIPT_SUFFIXES, ".pyc", ".so", ".node", ".wasm") or file.name == "package.json"


def package_name(package: Path) -> str:
    return f"{package.parent.name}/{package.name}" if package.parent.name.startswith("@") else package.name


def files_to_copy(folder: Path, *, skip_hidden: bool = False) -> Iterator[Path]:
    """Yield a folder's files and links, without dependencies, caches and files that may hold secrets."""
    state = state_folder().resolve()
    for parent, folders, files in os.walk(folder):
        paths = [
            Path(parent, name)
            for name in (*folders, *files)
            if not (is_private_name(name) or name == "__pycache__" or (skip_hidden and name.startswith(".")))
        ]
        yield from (path for path in paths if path.is_symlink() or path.is_file())
        folders[:] = [path.name for path in paths if path.is_dir() and path != state and not is_dependency_folder(path)]


def is_dependency_folder(path: Path) -> bool:
    return path.name in ("node_modules", ".git") or (path / "pyvenv.cfg").exists()


def is_small(package: Path) -> bool:
    files = list(islice(files_to_copy(package), MAX_FILES + 1))
    return len(files) <= MAX_FILES and sum(file.lstat().st_size for file in files) <= _MAX_PACKAGE_BYTES


def _console_script_module(file: Path) -> list[str]:
    """Return the module that a launcher written by pip or uv imports."""
    if file.parent.name != "bin" or file.stat().st_size > 2000:
        return []
    return re.findall(r"(?m)^\s*from ([\w.]+) import ", file.read_text(errors="replace"))[-1:]


def _python_package(name: str, plan: LaunchPlan) -> Iterator[Path]:
    """Yield the folders that were installed with a module. For an editable install, yield its source folder."""
    for prefix in plan.runtime.installed if name.isidentifier() else ():
        yield from prefix.glob(f"lib/python*/site-packages/{name}")
        for record in prefix.glob("lib/python*/site-packages/*.dist-info/RECORD"):
            text = "\n" + record.read_text(encoding="utf-8", errors="replace")
            if f"\n{name}/" in text or f"\n{name}.py," in text:
                yield from (record.parents[1] / folder for folder in set(re.findall(r"\n(?!__pycache__)(\w+)/", text)))
        if (prefix / name / "__init__.py").exists() or (prefix / f"{name}.py").exists() or prefix.name == name:
            yield prefix
