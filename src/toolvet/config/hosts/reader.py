"""Find the hosts' files, and list the servers in them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from toolvet.config.hosts import syntax
from toolvet.config.hosts.entry import HostEntry, UnusableEntryError
from toolvet.config.hosts.supported import HOSTS, UNKNOWN_HOST, Host
from toolvet.config.hosts.translator import VariableTranslator
from toolvet.config.server import ServerConfig, check_server_name
from toolvet.config.source import MAX_HOST_FILE_BYTES, error_at, read_source
from toolvet.core.results import Location
from toolvet.core.text import one_line

_HOSTS_BY_ROOT_KEY = {
    ("mcpServers",): UNKNOWN_HOST,
    ("servers",): HOSTS["vscode"]._replace(variables=UNKNOWN_HOST.variables),
    ("mcp", "servers"): HOSTS["vscode"],
    ("context_servers",): HOSTS["zed"],
    ("mcp_servers",): HOSTS["codex"],
}


class HostServers(Struct):
    """The servers that were read from hosts' files, and the entries that were skipped."""

    servers: dict[str, ServerConfig] = {}
    skipped: dict[str, str] = {}
    """For each entry that toolvet cannot use, the reason."""

    def add(self, name: str, server: ServerConfig, host: Host) -> None:
        """Add a server unless an identical one has its name. If a different one has, append the host to the name."""
        unique_name, number = name, 1
        while unique_name in self.servers:
            if structs.replace(self.servers[unique_name], origin=server.origin) == server:
                return
            unique_name, number = f"{name}-{host.id}{'' if number == 1 else number}", number + 1
        self.servers[unique_name] = server


def project_files(folder: Path) -> list[Path]:
    paths = (folder / host.project_file for host in HOSTS.values() if host.project_file)
    return [path for path in paths if path.is_file()]


def user_files() -> list[Path]:
    return [path for host in HOSTS.values() for path in host.user_paths() if path.is_file()]


def project_folder(path: Path) -> Path:
    """Return the project folder of a host's file. For `.vscode/mcp.json` it is the folder that holds `.vscode`."""
    nested = any(host.project_file == f"{path.parent.name}/{path.name}" for host in HOSTS.values())
    return path.parent.parent if nested else path.parent


def read_servers(paths: Iterable[Path], folder: Path, project: Path) -> HostServers:
    """Read the servers in these files, with paths relative to `folder`.

    The files in the user's home folder are read as if the host had `project` open.
    """
    host_servers = HostServers()
    for path in paths:
        _HostFile(path, folder, project if path in user_files() else project_folder(path)).add_to(host_servers)
    return host_servers


class _HostFile:
    def __init__(self, path: Path, folder: Path, project: Path) -> None:
        self._path, self._folder, self._project = path, folder, project
        text = read_source(path, MAX_HOST_FILE_BYTES)
        self._document = syntax.parse(path, text)
        self._text = syntax.blank_comments(path, text)

    def add_to(self, host_servers: HostServers) -> None:
        file, project = (os.path.relpath(each, self._folder) for each in (self._path, self._project))
        for keys, (host, entry) in self._entries().items():
            name, line = keys[-1].replace("/", "-"), syntax.find_key_line(self._text, keys)
            translator = VariableTranslator(host, project, self._project.name, dict(self._input_defaults()))
            try:
                check_server_name(name)
                server = msgspec.convert(entry, HostEntry).to_server(translator).normalize()
            except UnusableEntryError as reason:
                host_servers.skipped[name] = f"{reason} ({file}, line {line})"
            except ValueError as error:
                message = str(error).replace("`$.", "`")
                raise error_at(self._path, line, f'server "{one_line(name)}": {message}') from None
            else:
                host_servers.add(name, structs.replace(server, origin=Location(file, line)), host)

    def _entries(self) -> dict[tuple[str, ...], tuple[Host, Any]]:
        project_roots = {("projects", str(self._project), "mcpServers"): HOSTS["claude-code"]}
        by_name = {}
        for root, default_host in (_HOSTS_BY_ROOT_KEY | project_roots).items():
            entries = self._value_at(root) or {}
            if not isinstance(entries, dict):
                raise error_at(
                    self._path, syntax.find_key_line(self._text, root), f'"{root[-1]}" must map names to servers'
                )
            for name, entry in entries.items():
                by_name[name] = (*root, name), (self._identify_host(root) or default_host, entry)
        return dict(by_name.values())

    def _identify_host(self, root: tuple[str, ...]) -> Host | None:
        """Return the host that this file belongs to, if its name and its root key identify one."""
        for host in HOSTS.values():
            names = [*filter(None, [host.project_file]), *host.user_files]
            distinctive_names = [Path(name).name for name in names if name.endswith("_config.json")]
            if root == (host.root_key,) and any(map(self._path.match, names + distinctive_names)):
                return host
        return None

    def _input_defaults(self) -> Iterator[tuple[str, str]]:
        inputs = self._value_at(("inputs",)) or self._value_at(("mcp", "inputs"))
        for each in inputs if isinstance(inputs, list) else ():
            if isinstance(each, dict) and isinstance(each.get("default"), str):
                yield str(each.get("id")), each["default"]

    def _value_at(self, keys: tuple[str, ...]) -> Any:
        value: Any = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value
