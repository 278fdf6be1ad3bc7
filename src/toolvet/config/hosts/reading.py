"""Find the hosts' files, and list the servers in them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from toolvet.config.hosts import syntax
from toolvet.config.hosts.dialect import Dialect
from toolvet.config.hosts.entry import Entry, NotUsable
from toolvet.config.hosts.table import ANY_HOST, HOSTS, Host
from toolvet.config.server import Server, check_name
from toolvet.config.source import MAX_HOST_FILE_BYTES, mistake, read_source
from toolvet.results import Location
from toolvet.text import one_line

_BY_ROOT_KEY = {
    ("mcpServers",): ANY_HOST,
    ("servers",): HOSTS["vscode"]._replace(variables=ANY_HOST.variables),
    ("mcp", "servers"): HOSTS["vscode"],
    ("context_servers",): HOSTS["zed"],
    ("mcp_servers",): HOSTS["codex"],
}


class Listing(Struct):
    """The servers that were read from hosts' files, and the entries that were skipped."""

    servers: dict[str, Server] = {}
    skipped: dict[str, str] = {}
    """For each entry that toolvet cannot use, the reason."""

    def add(self, name: str, server: Server, host: Host) -> None:
        """Add a server unless an identical one has its name. If a different one has, append the host to the name."""
        free, number = name, 1
        while free in self.servers:
            if structs.replace(self.servers[free], origin=server.origin) == server:
                return
            free, number = f"{name}-{host.id}{'' if number == 1 else number}", number + 1
        self.servers[free] = server


def project_files(folder: Path) -> list[Path]:
    paths = (folder / host.project_file for host in HOSTS.values() if host.project_file)
    return [path for path in paths if path.is_file()]


def user_files() -> list[Path]:
    return [path for host in HOSTS.values() for path in host.user_paths() if path.is_file()]


def folder_of(path: Path) -> Path:
    """Return the project folder of a host's file. For `.vscode/mcp.json` it is the folder that holds `.vscode`."""
    nested = any(host.project_file == f"{path.parent.name}/{path.name}" for host in HOSTS.values())
    return path.parent.parent if nested else path.parent


def read(paths: Iterable[Path], folder: Path, project: Path) -> Listing:
    """Read the servers in these files, with paths relative to `folder`.

    The files in the user's home folder are read as if the host had `project` open.
    """
    listing = Listing()
    for path in paths:
        _HostFile(path, folder, project if path in user_files() else folder_of(path)).add_to(listing)
    return listing


class _HostFile:
    def __init__(self, path: Path, folder: Path, project: Path) -> None:
        self._path, self._folder, self._project = path, folder, project
        text = read_source(path, MAX_HOST_FILE_BYTES)
        self._document = syntax.parse(path, text)
        self._text = syntax.searchable(path, text)

    def add_to(self, listing: Listing) -> None:
        file, project = (os.path.relpath(each, self._folder) for each in (self._path, self._project))
        for keys, (host, entry) in self._entries().items():
            name, line = keys[-1].replace("/", "-"), syntax.line_of(self._text, keys)
            dialect = Dialect(host, project, self._project.name, dict(self._input_defaults()))
            try:
                check_name(name)
                server = msgspec.convert(entry, Entry).server(dialect).settled()
            except NotUsable as reason:
                listing.skipped[name] = f"{reason} ({file}, line {line})"
            except ValueError as error:
                said = str(error).replace("`$.", "`")
                raise mistake(self._path, line, f'server "{one_line(name)}": {said}') from None
            else:
                listing.add(name, structs.replace(server, origin=Location(file, line)), host)

    def _entries(self) -> dict[tuple[str, ...], tuple[Host, Any]]:
        of_this_project = {("projects", str(self._project), "mcpServers"): HOSTS["claude-code"]}
        by_name = {}
        for root, likely in (_BY_ROOT_KEY | of_this_project).items():
            entries = self._at(root) or {}
            if not isinstance(entries, dict):
                raise mistake(self._path, syntax.line_of(self._text, root), f'"{root[-1]}" must map names to servers')
            for name, entry in entries.items():
                by_name[name] = (*root, name), (self._owner(root) or likely, entry)
        return dict(by_name.values())

    def _owner(self, root: tuple[str, ...]) -> Host | None:
        """Return the host that this file belongs to, if its name and its root key identify one."""
        for host in HOSTS.values():
            names = [*filter(None, [host.project_file]), *host.user_files]
            own_names = [Path(name).name for name in names if name.endswith("_config.json")]
            if root == (host.root_key,) and any(map(self._path.match, names + own_names)):
                return host
        return None

    def _input_defaults(self) -> Iterator[tuple[str, str]]:
        inputs = self._at(("inputs",)) or self._at(("mcp", "inputs"))
        for each in inputs if isinstance(inputs, list) else ():
            if isinstance(each, dict) and isinstance(each.get("default"), str):
                yield str(each.get("id")), each["default"]

    def _at(self, keys: tuple[str, ...]) -> Any:
        value: Any = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value
