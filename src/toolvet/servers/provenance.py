"""Work out where a server comes from, using its command and installed package files. Nothing is run."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from toolvet.config import Target
from toolvet.core.errors import UsageError
from toolvet.core.package_runners import RunnerCommand, parse_runner_command
from toolvet.core.process import Command
from toolvet.core.python_projects import find_python_project

_EXACT_VERSION = re.compile(r"v?\d+(?:\.\d+)+[\w.+-]*")


class Provenance(Struct, frozen=True, omit_defaults=True):
    """A server's launcher, package and version, or the origin of its URL.

    It holds no path and no argument, so it is the same on every machine and contains no secret.
    """

    launcher: str | None = None
    package: str | None = None
    version: str | None = None
    """The installed version where it can be found, or else what the command asks for."""
    origin: str | None = None

    def __str__(self) -> str:
        package = "@".join(filter(None, [self.package, self.version]))
        return self.origin or package or self.launcher or "unknown"


def provenance(target: Target) -> Provenance:
    if target.command is None:
        address = urlsplit(target.url or "")
        return Provenance(origin=f"{address.scheme}://{address.netloc.rpartition('@')[2]}")
    argv = [Path(target.command.argv[0]).name, *target.command.argv[1:]]
    if (runner := parse_runner_command(argv)) and runner.name == "uv run":
        return Provenance("uv", _name_run_by_uv(runner, target.command.cwd))
    registry, spec = next(find_downloads(argv), (None, ""))
    if registry == "npm":
        return _from_npm(argv[0], spec, target.command)
    if registry == "pypi":
        parsed = re.fullmatch(r"([\w.-]+)(?:\[.*\])?(?:(?:==|@)?([\w.<>=~!,*+-]+))?", spec)
        return Provenance(argv[0], *parsed.groups()) if parsed else Provenance(argv[0])
    if registry == "image":
        spec = Path(spec.split(":")[1]).name if spec.startswith(("oci-archive:", "docker-archive:")) else spec
        parsed = re.fullmatch(r"(.+?)(?:[:@]([^/]+))?", spec)
        return Provenance(argv[0], *parsed.groups()) if parsed else Provenance(argv[0])
    return _from_installation(target.command)


def earlier_provenance(target: Target) -> Provenance:
    """Return what earlier releases, whose locks and approvals still hold, made of the server.

    They took the launcher itself for the package of `uv run`, and of a command with an option before its verb.
    """
    runner = parse_runner_command(target.command.argv) if target.command else None
    if (
        target.command
        and runner
        and (runner.name == "uv run" or [*target.command.argv[: len(runner.runner)]] != runner.runner)
    ):
        return _from_installation(target.command)
    return provenance(target)


def _name_run_by_uv(runner: RunnerCommand, cwd: Path) -> str | None:
    with suppress(UsageError):
        if project := find_python_project(runner, cwd):
            return project.name
    return Path(runner.rest[0]).name if runner.rest else None


def _from_installation(command: Command) -> Provenance:
    launcher = re.sub(r"^python[\d.]+$", "python", Path(command.argv[0]).name)
    return replace(next(_find_installed_packages(command), Provenance()), launcher=launcher)


def find_downloads(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the kind of registry and the package specification, if the command downloads its server."""
    if (command := parse_runner_command(argv)) and command.package:
        yield command.registry, command.package


def _from_npm(launcher: str, spec: str, command: Command) -> Provenance:
    parsed = re.fullmatch(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@([^/:]+))?", spec)
    if parsed is None:
        return Provenance(launcher)
    package, requested_version = parsed.groups()
    if launcher != "npx" or _EXACT_VERSION.fullmatch(requested_version or ""):
        return Provenance(launcher, package, requested_version)
    home = Path(command.env.get("HOME") or Path.home())
    cached = home / ".npm/_npx" / hashlib.sha512(spec.encode()).hexdigest()[:16]
    folders = [cached] if requested_version else [command.cwd, *command.cwd.parents, cached]
    found = (package for place in folders for package in _read_npm_package(place / "node_modules" / parsed[1]))
    return Provenance(launcher, package, next(found, Provenance()).version or requested_version)


def _find_installed_packages(command: Command) -> Iterator[Provenance]:
    name, *arguments = command.argv
    found = shutil.which(command.cwd / name if "/" in name else name, path=command.env.get("PATH"))
    if found is None:
        return
    program = Path(os.path.realpath(found))
    if Path(name).name.startswith("python"):
        if arguments[:1] == ["-m"] and arguments[1:]:
            yield from _find_distributions(Path(found), f"{arguments[1].partition('.')[0]}/")
        return
    script = command.cwd / arguments[0] if Path(name).name == "node" and arguments else program
    for folder in Path(os.path.realpath(script)).parents:
        if "node_modules" in folder.parts:
            yield from _read_npm_package(folder)
    yield from _find_distributions(program, f"../../../bin/{program.name},")


def _read_npm_package(folder: Path) -> Iterator[Provenance]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / "package.json").read_bytes())
        yield Provenance(package=str(manifest["name"]), version=str(manifest["version"]))


def _find_distributions(program: Path, installed_file: str) -> Iterator[Provenance]:
    """Yield the packages in the program's environment whose RECORD has a line that starts with `installed_file`."""
    for record in sorted(program.parent.parent.glob("lib/python*/site-packages/*.dist-info/RECORD")):
        with suppress(OSError):
            if f"\n{installed_file}".encode() in b"\n" + record.read_bytes():
                package, _, version = record.parent.stem.partition("-")
                yield Provenance(package=package.replace("_", "-").lower(), version=version)
