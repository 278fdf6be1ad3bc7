"""Name and hash the code of a server that lies on this machine, in a way that does not depend on where it lies."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from toolvet.servers.pinning.changes import describe_changes
from toolvet.servers.pinning.model import CodePin
from toolvet.servers.pinning.seal import hash_file
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.own_code import PACKAGE_MANAGERS, package_of
from toolvet.servers.sandbox.runtime import SCRIPT_SUFFIXES, has_interpreter, is_interpreter

_ELSEWHERE = "*/"
_SITE_FOLDERS = ("site-packages", "dist-packages")
# The lines in which installers, and their releases, differ when they write a package's program.
_GENERATED_LINE = re.compile(
    r"#.*|'''exec' .*|' '''|import (?:re|sys)|(?:el)?if sys\.argv\[0\]\.endswith\([^()]*\):|if __name__ == .__main__.:"
    r"|sys\.argv\[0\] = (?:sys\.argv\[0\](?:\[:-\d+\]|\.removesuffix\([^()]*\))"
    r"|re\.sub\(r.\(-script\\\.pyw\??\|\\\.exe\)\?\$., .., sys\.argv\[0\]\))|"
)
_ENVIRONMENT_HOOKS = ("_virtualenv", "_distutils_hack", "__editable__")


class LocalCode:
    """The code that one command can reach, under the names that `CodePin.files` and `CodePin.installed` use."""

    def __init__(
        self, plan: LaunchPlan, project: Path, readable: Sequence[Path], as_audited: Callable[[Path], Path] = Path
    ) -> None:
        """`readable` are further folders that the server is given. `as_audited` finds the copy that an audit ran."""
        self._plan, self._project, self._as_audited = plan, project, as_audited
        runtime = plan.runtime
        started = [program.parent for program in runtime.programs]
        self._prefixes = sorted(
            (path for path in runtime.installed if has_interpreter(path) or (path / "pyvenv.cfg").exists()),
            key=lambda prefix: (not (prefix / "pyvenv.cfg").exists(), (prefix / "bin") not in started),
        )
        self.entries = [*dict.fromkeys(filter(_is_own_program, plan.named_code))]
        """The scripts and programs that the command names, without interpreters."""
        folders = {*runtime.sources, *runtime.installed, *readable, *(entry.parent for entry in self.entries)}
        self._roots = [path for path in folders - {*self._prefixes} if path.is_dir() and path.name != "node_modules"]

    @property
    def runs(self) -> tuple[str, ...]:
        """What the command names as its code."""
        plan, request = self._plan, self._plan.request or self._plan.container_request
        program = Path(plan.words[0]).name
        inline = [
            f"-m {value}" if flag == "-m" else f"{flag} sha256:{sha256(os.fsencode(value)).hexdigest()}"
            for flag, value in pairwise(plan.words[:4])
            if is_interpreter(program) and flag in ("-m", "-c", "-e")
        ]
        named = (name for entry in self.entries if (name := self.installed_name(entry) or self.file_name(entry)))
        return (*(request.runs if request else ()), *named, *inline)

    def installed_name(self, file: Path) -> str | None:
        """Return the name of the installed package or program to which a file belongs, if it does."""
        parts = file.parts
        if "node_modules" in parts and (package := package_of(file)):
            return "/".join(package.parts[parts.index("node_modules") :])
        if site := next((index for index, part in enumerate(parts[:-1]) if part in _SITE_FOLDERS), None):
            return f"site-packages/{parts[site + 1]}"
        return f"bin/{file.name}" if file.parent.name == "bin" and file.parent.parent in self._prefixes else None

    def file_name(self, file: Path) -> str | None:
        """Return the name of a source file, or None if it is part of an interpreter or lies in no folder of code."""
        if any(file.is_relative_to(prefix / "lib") for prefix in self._prefixes):
            return None
        for project in (self._project, self._project.resolve()):
            if file.is_relative_to(project):
                return file.relative_to(project).as_posix()
        root = max(filter(file.is_relative_to, self._roots), key=lambda root: len(root.parts), default=None)
        return _ELSEWHERE + file.relative_to(root).as_posix() if root else None

    def hash_files(self, names: Iterable[str]) -> dict[str, str]:
        """Hash those of the named files that exist. A name that fits several folders gets all of their hashes."""
        found = {
            name: sorted({hash_file(file) for file in map(self._as_audited, self._places(name)) if file.is_file()})
            for name in sorted(names)
        }
        return {name: " ".join(hashes) for name, hashes in found.items() if hashes}

    def hash_installed(self, names: Iterable[str]) -> dict[str, str]:
        """Hash the scripts of those of the named packages that exist. Native code differs between platforms."""
        found = {name: next(filter(Path.exists, self._installations(name)), None) for name in sorted(names)}
        return {name: _hash_installation(path) for name, path in found.items() if path and _is_servers_own(name)}

    def find_shadowing(self, files: Iterable[str], installed: Iterable[str]) -> Iterator[str]:
        """Yield the files that Python would import in place of a pinned module, or of one of its own."""
        modules = {name.partition("/")[2].removesuffix(".py") for name in installed if name.startswith("site-")}
        searched = [entry.parent for entry in self.entries if entry.suffix == ".py" and not self.installed_name(entry)]
        searched += map(Path, filter(None, self._plan.env.get("PYTHONPATH", "").split(os.pathsep)))
        candidates = [
            path if path.suffix == ".py" else path / "__init__.py"
            for folder in filter(Path.is_dir, searched)
            for path in folder.iterdir()
            if path.name.removesuffix(".py") in {*sys.stdlib_module_names, *modules, "sitecustomize"}
        ]
        sources = (file for name in files if name.endswith(".py") for file in self._places(name))
        candidates += (file.with_suffix("") / "__init__.py" for file in sources)
        yield from filter(None, (self.file_name(file) for file in candidates if file.is_file()))

    def describe_changes(self, pin: CodePin) -> list[str]:
        """Return the differences between the pinned code and what is here now."""
        self._project = self._find_checkout(pin)
        if set(self.runs) != set(pin.runs):
            return [f"it runs {', '.join(self.runs) or 'other code'} in place of {', '.join(pin.runs) or 'its own'}"]
        files = self.hash_files({*pin.files, *self.find_shadowing(pin.files, pin.installed)})
        installed = self.hash_installed(pin.installed)
        # Python loads some packages only if they are there, and which are there differs between machines.
        needed = {name: text for name, text in pin.installed.items() if name in installed or "node_modules" in name}
        return [*describe_changes(pin.files, files), *describe_changes(needed, installed)]

    def hash_project_files(self, pin: CodePin) -> dict[str, str]:
        """Hash the pinned files that lie in the project, and those there that would hide a module."""
        self._project = self._find_checkout(pin)
        return self.hash_files(filter(is_in_project, {*pin.files, *self.find_shadowing(pin.files, pin.installed)}))

    def _find_checkout(self, pin: CodePin) -> Path:
        """Return the folder that holds the pinned files. A worktree's command may name those of another checkout."""
        named = [*self.entries, *(self._plan.request.manifests if self._plan.request else ())]
        if any(self.file_name(file) in pin.files for file in named):
            return self._project
        found = (str(file).removesuffix(name) for file in named for name in pin.files if str(file).endswith(f"/{name}"))
        return Path(min(found, key=len, default=self._project))

    def _places(self, name: str) -> list[Path]:
        if not name.startswith(_ELSEWHERE):
            return [self._project / name]
        files = (root / name.removeprefix(_ELSEWHERE) for root in self._roots)
        return [file for file in files if self.file_name(file) == name]

    def _installations(self, name: str) -> Iterator[Path]:
        """Yield the places at which a package may be installed, in the order in which its interpreter looks."""
        kind, _, rest = name.partition("/")
        prefixes = [*self._prefixes, Path("/usr/local"), Path("/usr")]
        if kind == "node_modules":
            folders = [folder for entry in self.entries for folder in entry.parents]
            folders += sorted(path.parent for path in self._plan.runtime.installed if path.name == kind)
            outermost = (folder for folder in folders if kind not in folder.parts)
            yield from (folder / name for folder in (*outermost, *(prefix / "lib" for prefix in prefixes)))
        elif kind == "bin":
            yield from (entry for entry in self.entries if self.installed_name(entry) == name)
        else:
            yield from (folder / rest for folder in self._roots if folder.name in _SITE_FOLDERS)
            yield from (site / rest for prefix in prefixes for site in sorted(prefix.glob("lib/python*/*-packages")))


def is_in_project(name: str) -> bool:
    """Say whether a name in `CodePin.files` is a path in the project."""
    return not name.startswith(_ELSEWHERE)


def _is_own_program(file: Path) -> bool:
    return file.is_file() and not is_interpreter(file.name) and str(file.parent) not in ("/usr/bin", "/bin")


def _is_servers_own(name: str) -> bool:
    """Say whether a package is the server's or its dependency, and no part of the tools that installed or start it."""
    top = name.split("/")[1]
    return not top.startswith(_ENVIRONMENT_HOOKS) and not (name.startswith("node_modules") and top in PACKAGE_MANAGERS)


def _hash_installation(path: Path) -> str:
    if path.parent.name == "bin" and path.is_file():
        lines = [line.strip() for line in path.read_text(errors="replace").splitlines()]
        text = "\n".join(line for line in lines if not _GENERATED_LINE.fullmatch(line))
    else:
        text = "".join(f"{file.relative_to(path)} {hash_file(file)}\n" for file in sorted(_scripts_in(path)))
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()}"


def _scripts_in(path: Path) -> Iterator[Path]:
    yield from [path] * path.is_file()
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in ("node_modules", "__pycache__", ".cache")]
        is_program_folder = parent.endswith("/bin")
        scripts = (
            n for n in names if n.endswith((*SCRIPT_SUFFIXES, "package.json")) or (is_program_folder and "." not in n)
        )
        yield from filter(Path.is_file, (Path(parent, name) for name in scripts))
