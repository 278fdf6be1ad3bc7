"""Locate the server entries in one file of a host or a plugin, wherever its format keeps them."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.config.hosts import plugins, syntax
from toolvet.config.hosts.connecting import local_values
from toolvet.config.hosts.connecting.originals import CONNECTION_KEYS, Originals, starts_proxy
from toolvet.config.hosts.supported import HOSTS, UNKNOWN_HOST, Host
from toolvet.config.source import MAX_HOST_FILE_BYTES, absolute_path, error_at, read_source

_HOSTS_BY_ROOT_KEY = {
    ("mcpServers",): UNKNOWN_HOST,
    ("amp.mcpServers",): UNKNOWN_HOST,
    ("servers",): HOSTS["vscode"]._replace(variables=UNKNOWN_HOST.variables),
    ("mcp", "servers"): HOSTS["vscode"],
    ("mcp.servers",): HOSTS["vscode"],
    ("settings", "mcp", "servers"): HOSTS["vscode"],
    ("customizations", "vscode", "mcp", "servers"): HOSTS["vscode"],
    ("context_servers",): HOSTS["zed"],
    ("mcp_servers",): HOSTS["codex"],
}
_ENTRY_KEYS = {"command", "url", "httpUrl", "serverUrl"}
_COMMENT_PREFIXES = ("//", "_", "$", "#", "comment")
"""JSON has no comments, so people write them as members with such names."""


class ListedEntry(NamedTuple):
    """One server's entry as a host's file has it, or had it before a connector replaced it."""

    name: str
    value: Any
    host: Host
    line: int
    path: Path
    """The file that the line is in."""
    keys: syntax.Keys
    unusable: str | None = None
    """Why there is no original, if the entry is a connector without one."""


def read_host_file(path: Path, project: Path) -> list["HostFile"]:
    """Parse a file and, if it is a plugin's manifest, the files that it names."""
    file = HostFile(path, project)
    named = plugins.named_files(path, file.document, project)
    return [file, *(HostFile(absolute_path(each), project) for each in named if each.suffix not in (".mcpb", ".dxt"))]


class HostFile:
    """A parsed file of a host. `project` is the folder that the host has open, or the folder of the plugin."""

    def __init__(self, path: Path, project: Path) -> None:
        self.path, self.project = path, project
        text = read_source(path, MAX_HOST_FILE_BYTES)
        self.document = syntax.parse(path, text)
        self._text = syntax.blank_comments(path, text)
        self.originals = Originals.read(path)

    @cached_property
    def is_in_plugin(self) -> bool:
        is_manifest = plugins.is_manifest(self.path)
        return is_manifest or (self.path.is_relative_to(self.project) and bool(plugins.find_manifests(self.project)))

    @cached_property
    def input_defaults(self) -> dict[str, str]:
        """The default of each value for which the host would ask the user."""
        inputs = self.value_at(("inputs",)) or self.value_at(("mcp", "inputs"))
        declared = [each for each in inputs if isinstance(each, dict)] if isinstance(inputs, list) else []
        defaults = {str(each.get("id")): each.get("default") for each in declared}
        if any("${user_config." in text for text in (self._text, *(each.text for each in self.originals.pieces))):
            defaults.update(plugins.setting_defaults(self.document, self.project))
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in defaults.items()
            if isinstance(value, str | int | float)
        }

    def entries(self) -> list[ListedEntry]:
        """List the entries. Of two with one name the later counts, so a project's entry overrides the user's."""
        by_name = {}
        for root, default_host, entries in self._entry_maps():
            host = self._identify_host(root) or default_host
            for name, value in entries.items():
                if isinstance(value, dict) or not (value is None or name.lower().startswith(_COMMENT_PREFIXES)):
                    line = syntax.find_key_line(self._text, (*root, name))
                    keys = ("server", "mcp_config") if root == ("server",) else (*root, name)
                    by_name[name] = ListedEntry(name.replace("/", "-"), value, host, line, self.path, keys)
        return [self._original_of(entry) for entry in by_name.values()]

    def _original_of(self, entry: ListedEntry) -> ListedEntry:
        """Return the entry that a connector has replaced, with the connector's timeouts and switches."""
        pieces = self.originals.behind(entry.keys, entry.value)
        if not pieces:
            missing = f"it starts toolvet's proxy, and its original is not in {self.originals.path.name}"
            return entry._replace(unusable=missing) if starts_proxy(entry.value) else entry
        if pieces[0].heading.kind == "added":
            return entry._replace(unusable="it leads to toolvet's proxy, for a server that toolvet.yaml defines")
        original = local_values.reveal_entry(self.originals.parse(pieces), self.project)
        value = {key: member for key, member in original.items() if key in CONNECTION_KEYS}
        value |= {key: member for key, member in entry.value.items() if key not in CONNECTION_KEYS}
        return entry._replace(value=value, line=pieces[0].line, path=self.originals.path)

    def _entry_maps(self) -> list[tuple[tuple[str, ...], Host, dict[str, Any]]]:
        """Return each place that maps names to servers: its keys, the host that those suggest, and the mapping."""
        roots = _HOSTS_BY_ROOT_KEY | {("projects", str(self.project), "mcpServers"): HOSTS["claude-code"]}
        maps = [(root, host, entries) for root, host in roots.items() for entries in self._maps_at(root)]
        if opencode_entries := _only_entries(self.document.get("mcp")):
            maps.insert(0, (("mcp",), HOSTS["opencode"], opencode_entries))
        if isinstance(bundled := self.value_at(("server", "mcp_config")), dict):
            maps.append((("server",), UNKNOWN_HOST, {str(self.document.get("name", "server")): bundled}))
        if maps or plugins.is_manifest(self.path) or syntax.is_toml(self.path) or self._is_host_settings():
            return maps
        return [((), UNKNOWN_HOST, _only_entries(self.document))]

    def _maps_at(self, root: tuple[str, ...]) -> Iterator[dict[str, Any]]:
        value = self.value_at(root)
        if isinstance(value, dict):
            yield value
        elif plugins.is_manifest(self.path):
            yield from (each for each in value if isinstance(each, dict)) if isinstance(value, list) else ()
        elif isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
            yield {str(each["name"]): each for each in value}
        elif value:
            raise error_at(self.path, syntax.find_key_line(self._text, root), f'"{root[-1]}" must map names to servers')

    def _is_host_settings(self) -> bool:
        """Return whether the file holds other settings too. One of those may have a `command` and be no server."""
        name = self.path.name.lower()
        return "mcp" not in name and (name.startswith("settings") or _only_entries(self.document) != self.document)

    def _identify_host(self, root: tuple[str, ...]) -> Host | None:
        """Return the host that this file belongs to, if its name and its root key identify one."""
        if root[:1] == ("mcp",) and "opencode" in f"{self.path.name} {self.document.get('$schema')}":
            return HOSTS["opencode"]
        candidates = [host for host in HOSTS.values() if root == (host.root_key,)]
        for host in candidates:
            if any(map(self.path.match, (*host.project_files, *host.user_files))):
                return host
        for host in candidates:
            if self.path.name.endswith("_config.json") and any(
                name.endswith(f"/{self.path.name}") for name in host.user_files
            ):
                return host
        return None

    def value_at(self, keys: tuple[str, ...]) -> Any:
        return syntax.value_at(self.document, keys)


def _only_entries(members: Any) -> dict[str, Any]:
    """Return those members of a mapping that say how to reach a server."""
    items = members.items() if isinstance(members, dict) else ()
    return {name: value for name, value in items if isinstance(value, dict) and value.keys() & _ENTRY_KEYS}
