"""The `sandbox` section, which says what a sandboxed program may read, connect to and consume."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from toolvet.config.section import Seconds, Section
from toolvet.config.variables import expand, expand_home
from toolvet.core.errors import UsageError
from toolvet.core.places import absolute, contains_shared_folder

Positive = Annotated[int, Meta(gt=0)]
_HOST = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*(:(?P<port>\d{1,5}))?", re.ASCII)


class SandboxLimits(Section):
    """Resource limits for one sandbox, counted over all of its processes."""

    time_s: Seconds = 900
    memory_mb: Positive = 4096
    processes: Positive = 256
    disk_mb: Positive = 1024


class SandboxSettings(Section):
    workspace: str | None = None
    read: tuple[str, ...] = ()
    """Further files and folders that the server may read."""
    write: tuple[str, ...] = ()
    """Further folders that the server may change: the real ones when it is confined, and copies in an audit."""
    folders: Literal["auto", "none"] = "auto"
    """With `none`, a confined server gets no workspace, and nothing that its command names."""
    programs: tuple[str, ...] = ()
    """Programs that a confined server or its git hooks may start, besides those that the audit saw."""
    secrets: tuple[str, ...] = ()
    """Variables that keep their real values: those under `env`, and yours that the command refers to."""
    hosts: tuple[str, ...] = ()
    hold_to: Literal["operations", "hosts"] = "operations"
    """With `hosts`, a confined server gets its real secrets, and may send anything to its approved hosts."""
    download: bool = False
    """Whether toolvet may first fetch the server's packages, or have its image pulled, over the real network."""
    image: str | None = None
    """An OCI archive, or the output of `docker save`, from which to take the image of a `docker run` command."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)

    def __post_init__(self) -> None:
        if self.folders == "none" and (self.workspace or self.write):
            raise ValueError("`folders: none` contradicts `workspace` and `write`. Remove one or the other")
        for host in self.hosts:
            check_host(host)

    def image_archive(self, folder: Path) -> Path | None:
        return absolute(expand_home(expand(self.image)), folder) if self.image else None


def check_host(host: str) -> None:
    """Raise `ValueError` unless the text is a host's name, with an optional wildcard and port."""
    found = _HOST.fullmatch(host)
    if not found or not 0 < int(found["port"] or 443) < 65536:
        raise ValueError(f"{host!r} is not a host. Write api.example.com, *.example.com or example.com:8443")


def require_grantable(path: Path, setting: str) -> Path:
    """Return a path that `setting` names. Raises `UsageError` if it cannot be given to a server."""
    if not path.exists() or contains_shared_folder(path):
        problem = "is too wide: it may hold private files" if path.exists() else "does not exist"
        raise UsageError(f"{setting} names {path}, which {problem}.")
    return path
