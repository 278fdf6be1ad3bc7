"""Read what a plugin's manifest adds to a host's file: its folder, the files that it names, and its users' settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolvet.config.hosts import syntax
from toolvet.config.source import MAX_HOST_FILE_BYTES, read_source

MANIFESTS = (
    ".claude-plugin/plugin.json",
    ".codex-plugin/plugin.json",
    ".cursor-plugin/plugin.json",
    "gemini-extension.json",
)
ROOT_VARIABLES = ("CLAUDE_PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath", "__dirname")
"""The names by which the hosts' formats refer to the folder of a plugin."""
_DEFAULT_SERVER_FILES = (".mcp.json", "mcp.json")


def is_manifest(path: Path) -> bool:
    return path.name in ("plugin.json", "gemini-extension.json")


def find_manifests(folder: Path) -> list[Path]:
    return [folder / name for name in MANIFESTS if (folder / name).is_file()]


def named_files(path: Path, document: Mapping[str, Any], root: Path) -> list[Path]:
    """Return the files that hold a manifest's servers: those under `mcpServers`, or else the plugin's default file."""
    if not is_manifest(path):
        return []
    if "mcpServers" not in document:
        return [root / name for name in _DEFAULT_SERVER_FILES if (root / name).is_file()]
    listed = document["mcpServers"] if isinstance(document["mcpServers"], list) else [document["mcpServers"]]
    return [root / name.removeprefix("${CLAUDE_PLUGIN_ROOT}/") for name in listed if isinstance(name, str)]


def setting_defaults(document: Mapping[str, Any], root: Path) -> Iterator[tuple[str, Any]]:
    """Yield the name and the default of each setting that `${user_config.NAME}` can refer to."""
    manifests = [syntax.parse(path, read_source(path, MAX_HOST_FILE_BYTES)) for path in find_manifests(root)]
    for manifest in (*manifests, document):
        settings = manifest.get("userConfig") or manifest.get("user_config")
        for name, setting in settings.items() if isinstance(settings, dict) else ():
            if isinstance(setting, dict) and ("default" in setting or not setting.get("required")):
                yield name, setting.get("default", "")
