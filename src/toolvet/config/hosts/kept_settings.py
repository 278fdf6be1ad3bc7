"""Carry a user's timeouts and tool filters over to the entry that replaces theirs in a host's file."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolvet.config.hosts import reader
from toolvet.config.hosts.connecting.originals import SUFFIX
from toolvet.config.hosts.host_file import ListedEntry
from toolvet.config.hosts.supported import UNKNOWN_HOST, Host
from toolvet.config.model import Config
from toolvet.config.server import ServerConfig
from toolvet.core.errors import UsageError

_ONLY_TOOLS_KEYS = ("includeTools", "enabled_tools")
_EXCEPT_TOOLS_KEYS = ("excludeTools", "disabled_tools", "disabledTools")
_KEPT_KEYS = {
    *_ONLY_TOOLS_KEYS,
    *_EXCEPT_TOOLS_KEYS,
    *("timeout", "tool_timeout_sec", "startup_timeout_sec", "startup_timeout_ms"),
    *("tools", "default_tools_approval_mode", "trust", "alwaysAllow", "autoApprove", "required", "description"),
}
"""Keys that tell the host how to use a server. Other keys say how to reach it, and may hold secrets."""
_USUAL_HOST_TIMEOUT_S = 60


def kept_settings(config: Config, host: Host, name: str) -> tuple[dict[str, Any], list[str]]:
    """Return the keys to add to a server's new entry for this host, and notes on filters that the host cannot hold."""
    server, notes = config.server(name), []
    entries = [entry for entry in _read_entries(config, host) if entry.name == name and isinstance(entry.value, dict)]
    same_format = (host.id, UNKNOWN_HOST.id) if host.root_key == UNKNOWN_HOST.root_key else (host.id,)
    settings = dict(_timeouts(server, host))
    for entry in reversed(entries):
        if entry.host.id in same_format:
            continue
        for keys, own_key in ((_ONLY_TOOLS_KEYS, host.only_tools_key), (_EXCEPT_TOOLS_KEYS, host.except_tools_key)):
            for key in (key for key in keys if key in entry.value):
                if own_key:
                    settings[own_key] = entry.value[key]
                else:
                    notes.append(
                        f'{entry.host.title} filters the tools of "{name}" by "{key}", which the file of {host.title} '
                        "cannot hold. Deny those tools in the policy."
                    )
    own: dict[str, Any] = next((entry.value for entry in entries if entry.host.id in same_format), {})
    if "startup_timeout_ms" in own:
        settings.pop("startup_timeout_sec", None)
    return settings | {key: value for key, value in own.items() if key in _KEPT_KEYS}, notes


def _read_entries(config: Config, host: Host) -> Iterator[ListedEntry]:
    """Yield the entries of the imported files, and then those of the host's own files."""
    imports = (path for path in config.sources if path.suffix != SUFFIX)
    for path in dict.fromkeys([*imports, *host.project_paths(config.folder), *host.user_paths()]):
        with suppress(UsageError):  # The host's own files are optional, and imported ones were read before.
            for file in reader.read_files([path], config.folder):
                yield from file.entries()


def _timeouts(server: ServerConfig, host: Host) -> Iterator[tuple[str, float]]:
    """Yield the host's keys for the long timeouts of the configuration, so that the host does not give up first."""
    if server.timeout_s > _USUAL_HOST_TIMEOUT_S and host.id == "codex":
        yield "tool_timeout_sec", round(server.timeout_s)
    if server.timeout_s > _USUAL_HOST_TIMEOUT_S and host.id == "gemini":
        yield "timeout", round(server.timeout_s * 1000)
    if server.start_timeout_s and host.id == "codex":
        yield "startup_timeout_sec", server.start_timeout_s
