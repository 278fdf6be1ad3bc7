"""Fetch and start the packages of `npx`, `bunx`, `pnpm dlx` and their aliases.

npm installs for all of them. Its lock names the integrity hash of each package for every platform, and so one form of
pin serves a whole team.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from toolvet.core.package_runners import RunnerCommand
from toolvet.core.places import is_system
from toolvet.core.text import one_line
from toolvet.servers.pinning.changes import CodeChangedError
from toolvet.servers.sandbox.launchers.request import InstallSteps, PackageRequest
from toolvet.servers.sandbox.runtime import Runtime, shebang_programs

_PROJECTS = Path("npm/_npx")
_PROJECT = _PROJECTS / "server"
_CACHE_OPTIONS = ("--cache", "--prefer-online")
_LAUNCHER_OPTIONS = ("-p", "--package", "-c", "--call", "-y", "--yes", "--no", "--no-install", "--prefix", "-g")
_REGISTRY_SPEC = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@(?:npm:.+|[^/:]*))?")
_DEPENDENCY_KINDS = ("dependencies", "optionalDependencies", "peerDependencies")
_NESTING = " > "
_INSTALL_NODE = "Install Node.js with npm, and put it on PATH."


class NpmRequest(PackageRequest):
    def __init__(self, runner: RunnerCommand, cwd: Path) -> None:
        super().__init__(runner, cwd)
        self._is_npm = runner.name in ("npx", "npm exec")
        self._uses_bun = runner.has("--bun", "-b")
        self._folder = Path(runner.runner[0]).parent if "/" in runner.runner[0] else None
        self._may_build = runner.values("--allow-build")
        named, script = runner.values("-p", "--package"), runner.values("-c", "--call")
        self.specs = [self.localize(spec) for spec in named or runner.rest[:1]]
        rest = [word for index, word in enumerate(runner.rest) if (index, word) != (1, "--") or runner.name == "npx"]
        if script or runner.has("--shell-mode"):
            self.words = ["sh", "-c", " ".join([*script, shlex.join(rest) if self._is_npm else " ".join(rest)]).strip()]
        else:
            self.words = rest if named and rest else ["", *rest[1:]]
        options = runner.without(*_CACHE_OPTIONS, "-c", "--call")
        self._options = [
            word
            for option in options.without(*_LAUNCHER_OPTIONS).options
            if self._is_npm or option.name in ("--registry", "--ignore-scripts")
            for word in option.words
        ]
        written = options._replace(rest=[*([] if named else ["--package", *self.specs]), "-c", "true"]).argv[1:]
        self.identity = [*written, *map(str, self.local_paths if named else ())]

    def add_installer(self, runtime: Runtime) -> None:
        self._npm = self._add_beside_launcher(runtime, "npm")
        self._add_beside_launcher(runtime, "node")

    async def resolve(self, steps: InstallSteps, pinned: Mapping[str, str]) -> dict[str, str]:
        self._expected = pinned
        (project := steps.files / _PROJECT).mkdir(parents=True)
        names = {spec: found[1] for spec in self.specs if (found := _REGISTRY_SPEC.fullmatch(spec))}
        exact = {name: pinned[name].split()[0] for name in names.values() if name in pinned}
        (project / "package.json").write_text(json.dumps({"dependencies": exact}))
        if pinned:
            (project / "package-lock.json").write_text(json.dumps(_as_lock(pinned)))
        others = [spec for spec in self.specs if names.get(spec) not in exact]
        await self._run(steps, "install", "--package-lock-only", "--ignore-scripts", "--lockfile-version=3", *others)
        lock = json.loads((project / "package-lock.json").read_bytes())["packages"]
        self._named = [*lock[""].get("dependencies", ())]
        self._have_scripts = {
            path.rpartition("node_modules/")[2] for path in lock if lock[path].get("hasInstallScript")
        }
        return dict(_read_lock(lock))

    async def install(self, steps: InstallSteps) -> None:
        if self._is_npm or self.launcher == "yarn dlx":
            await self._run(steps, "ci")
            return
        # bun and pnpm run no dependency's install script unasked, and their users rely on that.
        await self._run(steps, "ci", "--ignore-scripts")
        if built := self._have_scripts.intersection([*self._named, *self._may_build]):
            await self._run(steps, "rebuild", *sorted(built))

    def start(self, files: Path, root: Path, words: Sequence[str], runtime: Runtime) -> list[str]:
        project = next(files.glob(f"{_PROJECTS}/*/package.json")).parent
        programs = project / "node_modules/.bin"
        runtime.first_on_path = [seen := root / programs.relative_to(files)]
        name = words[0] or _own_program(project)
        if "/" in name or not (programs / name).exists():
            return [str(runtime.add_program(name)), *words[1:]]
        interpreters = shebang_programs(programs / name)
        if self._uses_bun or "bun" in interpreters or (self.launcher.startswith("bun") and not runtime.find("node")):
            return [str(self._add_beside_launcher(runtime, "bun")), "--bun", str(seen / name), *words[1:]]
        self._add_beside_launcher(runtime, "node")
        # The package wrote that line, so it must not make any of the user's own files visible.
        for interpreter in filter(None, map(runtime.find, interpreters)):
            if is_system(interpreter):
                runtime.add_program(str(interpreter))
        return [str(seen / name), *words[1:]]

    def _add_beside_launcher(self, runtime: Runtime, name: str) -> Path:
        beside = self._folder and runtime.find(str(self._folder / name))
        return self.require_program(runtime, str(beside or name), "Install Bun." if name == "bun" else _INSTALL_NODE)

    async def _run(self, steps: InstallSteps, *words: str) -> None:
        try:
            await steps.run([self._npm, *words, "--no-audit", "--no-fund", *self._options], steps.root / _PROJECT)
        except OSError as error:
            if (found := re.search(r"wanted (sha\S+) but got (sha\S+?)\.?\s", str(error))) is None:
                raise
            name = next((name for name, text in self._expected.items() if found[1] in text), "a package")
            raise CodeChangedError(
                [f"the registry now gives {name} with the hash {found[2]}, in place of {found[1]}"]
            ) from None


def _own_program(project: Path) -> str:
    """Choose a package's program as npm does: its only one, or else the one that is named after it."""
    package = next(iter(json.loads((project / "package.json").read_bytes())["dependencies"]))
    manifest = json.loads((project / "node_modules" / package / "package.json").read_bytes())
    short_name, programs = str(manifest.get("name", package)).rpartition("/")[2], manifest.get("bin") or {}
    if isinstance(programs, str) or short_name in programs:
        return short_name
    if isinstance(programs, dict) and len(set(map(str, programs.values()))) == 1:
        return Path(next(iter(programs))).name
    offered = one_line(", ".join(programs)) or "none"
    raise OSError(
        f"the package {package} has no one program to run (it offers: {offered}). Use --package PACKAGE PROGRAM"
    )


def _read_lock(lock: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each package's place and `VERSION HASH`, followed by `optional` or `direct` where that applies.

    A direct package comes from a file, a URL or git, and not from a registry.
    """
    wanted = (item for entry in lock.values() for kind in _DEPENDENCY_KINDS for item in entry.get(kind, {}).items())
    direct = {name for name, spec in wanted if not _REGISTRY_SPEC.fullmatch(f"{name}@{spec}")}
    for path, entry in sorted(lock.items()):
        if path.startswith("node_modules/") and not entry.get("inBundle"):
            names = path.removeprefix("node_modules/").split("/node_modules/")
            alias = f"npm:{entry['name']}@" if entry.get("name", names[-1]) != names[-1] else ""
            address, _, fragment = str(entry.get("resolved")).partition("#")
            commit = fragment if address.startswith("git") else ""  # After an archive's URL, it binds nothing.
            flags = ["optional"] * bool(entry.get("optional")) + ["direct"] * (names[-1] in direct)
            words = [alias + entry.get("version", "folder"), commit or entry.get("integrity", "unhashed"), *flags]
            yield _NESTING.join(names), " ".join(words)


def _as_lock(pinned: Mapping[str, str]) -> dict[str, Any]:
    """Write a pin as a lock of format 1, the one to which npm itself adds the addresses and the other metadata."""
    lock: dict[str, Any] = {"lockfileVersion": 1, "requires": True}
    direct = tuple(f"{place}{_NESTING}" for place, text in pinned.items() if text.endswith(" direct"))
    for place, text in pinned.items():
        if not f"{place}{_NESTING}".startswith(direct):
            version, integrity, *flags = text.split()
            entry = lock
            for name in place.split(_NESTING):
                entry = entry.setdefault("dependencies", {}).setdefault(name, {})
            entry.update({"version": version, "optional": "optional" in flags})
            entry.update({} if integrity == "unhashed" else {"integrity": integrity})
    return lock
