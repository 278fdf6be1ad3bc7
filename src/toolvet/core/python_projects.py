"""Find where `uv run` takes its dependencies from: a script's inline metadata, or a project. Nothing is run."""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.package_runners import RunnerCommand
from toolvet.core.places import absolute

_SCRIPT_BLOCK = re.compile(r"(?m)^# /// script$\s(?P<content>(^#(| .*)$\s)+)^# ///$")  # From PEP 723.


class PythonProject(NamedTuple):
    """A `pyproject.toml`, or a script with inline metadata."""

    file: Path
    content: dict[str, Any]

    @property
    def is_script(self) -> bool:
        return self.file.name != "pyproject.toml"

    @property
    def name(self) -> str:
        return self.file.name if self.is_script else str(self.table("project").get("name", "project"))

    @property
    def python(self) -> str | None:
        """The versions of Python that it accepts."""
        return (self.content if self.is_script else self.table("project")).get("requires-python")

    @property
    def is_package(self) -> bool:
        """Whether uv installs the project itself, and not only its dependencies."""
        return bool(self.table("tool", "uv").get("package", "build-system" in self.content))

    @property
    def root(self) -> "PythonProject":
        """The root of its workspace, or else the project itself."""
        above = None if self.is_script else _nearest_project(self.file.parent.parent)
        return above if above and self.file in above.members else self

    @property
    def lock(self) -> Path:
        return self.file.with_name(f"{self.file.name}.lock") if self.is_script else self.root.file.with_name("uv.lock")

    @property
    def members(self) -> list[Path]:
        patterns = self.table("tool", "uv", "workspace").get("members", ())
        return [file for pattern in patterns for file in sorted(self.file.parent.glob(f"{pattern}/pyproject.toml"))]

    @property
    def path_sources(self) -> list[Path]:
        """The dependencies that it takes from this machine."""
        sources = self.table("tool", "uv", "sources").values()
        entries = (entry for source in sources for entry in (source if isinstance(source, list) else [source]))
        return [absolute(entry["path"], self.file.parent) for entry in entries if "path" in entry]

    def table(self, *keys: str) -> dict[str, Any]:
        table = self.content
        for key in keys:
            table = table[key] if isinstance(table.get(key), dict) else {}
        return table


def find_python_project(runner: RunnerCommand, cwd: Path) -> PythonProject | None:
    """Return what declares the dependencies of a `uv run` command, besides its own `--with`."""
    folder = absolute(runner.folder(cwd), cwd)
    script = absolute(runner.rest[0], folder) if runs_script(runner) else folder
    if script.is_file() and (block := _SCRIPT_BLOCK.search(read_text(script))):
        return _parse(script, re.sub(r"(?m)^# ?", "", block["content"]))
    if runner.has("--no-project"):
        return None
    project = _nearest_project(absolute([".", *runner.values("--project")][-1], folder))
    for name in runner.values("--package"):
        members = map(read_project, [project.root.file, *project.root.members] if project else ())
        if (
            project := next((each for each in members if normalize_name(each.name) == normalize_name(name)), None)
        ) is None:
            raise UsageError(f"`uv run --package {name}` names no member of a workspace at {folder}. Check its `args`.")
    return project


def runs_script(runner: RunnerCommand) -> bool:
    is_named = runner.has("-s", "--script", "--gui-script")
    return bool(runner.rest) and not runner.has("-m", "--module") and (is_named or runner.rest[0].endswith(".py"))


def normalize_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def read_project(file: Path) -> PythonProject:
    return _parse(file, read_text(file))


def _nearest_project(folder: Path) -> PythonProject | None:
    files = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    return next((read_project(file) for file in files if file.is_file()), None)


def _parse(file: Path, text: str) -> PythonProject:
    try:
        return PythonProject(file, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file}: its dependencies are not valid TOML: {error}") from None
