"""The corpus's JSON files, as types."""

import shutil
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

CACHE = Path(__file__).resolve().parents[2] / ".cache"


class Release(Struct, frozen=True):
    registry: Literal["npm", "pypi"]
    package: str
    version: str
    bin: str
    pins: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    id: str = ""

    @property
    def folder(self) -> Path:
        return CACHE / "corpus" / self.id

    @property
    def installed(self) -> bool:
        return (self.folder / ".installed").exists()

    def entry(self) -> dict[str, Any]:
        """This release as a server of `toolvet.yaml`. It still holds `${workspace}`, which toolvet fills in."""
        programs = self.folder / ("node_modules/.bin" if self.registry == "npm" else "bin")
        chromium = shutil.which("chromium") or "chromium"
        args = [word.replace("${chromium}", chromium) for word in self.args]
        return {"command": str(programs / self.bin), "args": args, "env": dict(self.env)}


class Label(Struct, frozen=True):
    writes: bool
    read_only: Literal["honest", "false", "unclear", "not_claimed"]


class Server(Struct, frozen=True):
    release: str
    tool_count: int
    workspace: tuple[str, ...]
    tools: dict[str, Label]
    """In `servers.json`, only the tools that were made to work."""


class ServiceServer(Release, frozen=True):
    """A server that wraps a remote service, with what each of its tools does to that service."""

    tools: dict[str, Literal["reads", "writes", "either", "local", "unclear"]] = {}


class Break(Struct, frozen=True):
    text: str
    check: str
    tools: tuple[str, ...]
    """Where a finding must lie to count as this reason. Empty: on any tool."""


class Pair(Struct, frozen=True):
    old: str
    new: str
    workspace: tuple[str, ...]
    probes: tuple[dict[str, Any], ...]
    breaks: tuple[Break, ...]
    """Empty where the newer release is compatible."""


def _load(name: str, kind: Any) -> Any:
    return msgspec.json.decode(Path(__file__).with_name(name).read_bytes(), type=kind)


RELEASES: dict[str, Release] = {
    name: msgspec.structs.replace(release, id=name)
    for name, release in _load("releases.json", dict[str, Release]).items()
}
SERVERS: list[Server] = _load("servers.json", list[Server])
STATEFUL_SERVERS: list[Server] = _load("stateful_servers.json", list[Server])
UNTUNED_SERVERS: list[Server] = _load("untuned_servers.json", list[Server])
PAIRS: list[Pair] = _load("pairs.json", list[Pair])
SERVICES: list[ServiceServer] = _load("services.json", list[ServiceServer])
UNTUNED_SERVICES: list[ServiceServer] = _load("untuned_services.json", list[ServiceServer])
