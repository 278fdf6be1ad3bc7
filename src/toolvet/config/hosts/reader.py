"""Find the hosts' files, and list the servers in them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from toolvet.config.hosts import plugins
from toolvet.config.hosts.entry import UnusableEntryError, parse_entry
from toolvet.config.hosts.host_file import HostFile, ListedEntry, read_host_file
from toolvet.config.hosts.supported import HOSTS, Host
from toolvet.config.hosts.translator import VariableTranslator
from toolvet.config.server import ServerConfig, check_server_name
from toolvet.config.source import error_at
from toolvet.core.errors import UsageError
from toolvet.core.results import Location
from toolvet.core.text import one_line

_OTHER_NESTED_FILES = (".vscode/settings.json", ".devcontainer/devcontainer.json", ".roo/mcp.json")
_PLUGIN_FOLDERS = {name.partition("/")[0] for name in plugins.MANIFESTS}


class HostServers(Struct):
    """The servers that were read from hosts' files, and the entries that were skipped."""

    servers: dict[str, ServerConfig] = {}
    skipped: dict[str, str] = {}
    """For each entry that toolvet cannot use, the reason."""
    names: dict[tuple[Path, str], str] = {}
    """For each file and entry, the name that its server was given."""
    originals: list[Path] = []
    """The files that hold the originals of connectors."""

    def add(self, name: str, server: ServerConfig, host: Host) -> str:
        """Add a server unless an identical one has its name. If a different one has, append the host to the name."""
        unique_name, number = name, 1
        while unique_name in self.servers:
            if structs.replace(self.servers[unique_name], origin=server.origin) == server:
                return unique_name
            unique_name, number = f"{name}-{host.id}{'' if number == 1 else number}", number + 1
        self.servers[unique_name] = server
        return unique_name


def project_files(folder: Path) -> list[Path]:
    paths = (path for host in HOSTS.values() for path in host.project_paths(folder))
    return [path for path in paths if path.is_file()] + plugins.find_manifests(folder)


def user_files() -> list[Path]:
    return [path for host in HOSTS.values() for path in host.user_paths() if path.is_file()]


def project_folder(path: Path) -> Path:
    """Return the project folder of a host's file. For `.vscode/mcp.json` it is the folder that holds `.vscode`."""
    known = (name for host in HOSTS.values() for name in host.project_files)
    is_nested = f"{path.parent.name}/{path.name}" in (*known, *_OTHER_NESTED_FILES)
    return path.parent.parent if is_nested or path.parent.name in _PLUGIN_FOLDERS else path.parent


def read_servers(paths: Iterable[Path], folder: Path, project: Path) -> HostServers:
    """Read the servers in these files, with paths relative to `folder`.

    The files in the user's home folder are read as if the host had `project` open.
    """
    host_servers = HostServers()
    for file in read_files(paths, project):
        host_servers.originals += [file.originals.path] * bool(file.originals.pieces)
        for entry in file.entries():
            _add_entry(host_servers, file, entry, folder)
    return host_servers


def read_entry(file: HostFile, entry: ListedEntry, folder: Path) -> HostServers:
    """Read one entry by itself. A malformed one gives no server."""
    host_servers = HostServers()
    with suppress(UsageError):
        _add_entry(host_servers, file, entry, folder)
    return host_servers


def read_files(paths: Iterable[Path], project: Path) -> list[HostFile]:
    """Parse these files, and those that plugins' manifests among them name. Each is listed once."""
    files: dict[Path, HostFile] = {}
    for path in paths:
        for file in read_host_file(path, project if path in user_files() else project_folder(path)):
            files.setdefault(file.path, file)
    return list(files.values())


def is_in_use(entry: ListedEntry) -> bool:
    """Return whether the host starts or reaches a server by this entry, and the proxy could take its place."""
    try:
        parsed = parse_entry(entry.value)
    except (UnusableEntryError, ValueError):
        return False
    return bool(parsed.command or parsed.url or parsed.http_url or parsed.server_url)


def _add_entry(host_servers: HostServers, file: HostFile, entry: ListedEntry, folder: Path) -> None:
    origin = Location(os.path.relpath(entry.path, folder), entry.line)
    project = os.path.relpath(file.project, folder)
    translator = VariableTranslator(entry.host, project, file.project.name, file.input_defaults, file.is_in_plugin)
    try:
        check_server_name(entry.name)
        if entry.unusable:
            raise UnusableEntryError(entry.unusable)
        server = parse_entry(entry.value).to_server(translator).normalize()
    except UnusableEntryError as reason:
        host_servers.skipped[entry.name] = f"{reason} ({origin.file}, line {origin.line})"
    except ValueError as error:
        message = str(error).replace("`$.", "`")
        raise error_at(entry.path, entry.line, f'server "{one_line(entry.name)}": {message}') from None
    else:
        name = host_servers.add(entry.name, structs.replace(server, origin=origin), entry.host)
        host_servers.names[file.path, entry.name] = name
