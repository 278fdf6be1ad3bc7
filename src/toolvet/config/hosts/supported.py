"""The supported hosts, with the locations of their files and the way each writes a server's entry."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Host(NamedTuple):
    """An application that uses MCP servers, and the format of the file in which it lists them."""

    id: str
    title: str
    root_key: str = "mcpServers"
    project_file: str | None = None
    user_files: tuple[str, ...] = ()
    """Paths below the home folder: the one on Linux, and then the one on macOS if it differs."""
    variables: frozenset[str] = frozenset()
    """The notations it expands: `braces` ${A}, `bare` $A, `env` ${env:A}, `input`, `file`, `editor` ${userHome}."""
    url_key: str | None = "url"
    """The key that holds a server's URL, or None if the file takes only local servers."""
    headers_key: str = "headers"
    has_type_key: bool = False
    """Whether an entry names its transport in `type`."""

    def stdio_entry(self, command: str, args: Sequence[str], env: Mapping[str, str] | None = None) -> dict[str, Any]:
        kind = {"type": "stdio"} if self.has_type_key else {}
        return {**kind, "command": command, "args": list(args), **({"env": dict(env)} if env else {})}

    def http_entry(self, url: str, headers: Mapping[str, str] | None = None) -> dict[str, Any]:
        if self.url_key is None:
            raise ValueError(f"the file of {self.title} takes only servers that it starts itself")
        kind = {"type": "http"} if self.has_type_key else {}
        return {**kind, self.url_key: url, **({self.headers_key: dict(headers)} if headers else {})}

    def variable_reference(self, variable: str) -> str | None:
        """Return the notation for an environment variable in this host's file, or None if it has none."""
        if "env" in self.variables:
            return f"${{env:{variable}}}"
        return f"${{{variable}}}" if "braces" in self.variables else None

    def render(self, entries: Mapping[str, Mapping[str, Any]]) -> str:
        """Return the text of a file of this host that lists these entries."""
        import json

        if self.id != "codex":
            return json.dumps({self.root_key: entries}, indent=2, ensure_ascii=False) + "\n"
        return "\n".join(
            f"[{self.root_key}.{_to_toml(name)}]\n"
            + "".join(f"{key} = {_to_toml(value)}\n" for key, value in entry.items())
            for name, entry in entries.items()
        )

    def user_paths(self) -> list[Path]:
        return [Path.home() / name for name in self.user_files]


def _to_toml(value: Any) -> str:
    import json

    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_to_toml(key)} = {_to_toml(member)}" for key, member in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


_MACOS_APP_SUPPORT = "Library/Application Support"

HOSTS = {
    host.id: host
    for host in (
        Host(
            "claude-code",
            "Claude Code",
            project_file=".mcp.json",
            user_files=(".claude.json",),
            variables=frozenset({"braces"}),
            has_type_key=True,
        ),
        Host(
            "claude-desktop",
            "Claude Desktop",
            user_files=(
                ".config/Claude/claude_desktop_config.json",
                f"{_MACOS_APP_SUPPORT}/Claude/claude_desktop_config.json",
            ),
            url_key=None,
        ),
        Host(
            "cursor",
            "Cursor",
            project_file=".cursor/mcp.json",
            user_files=(".cursor/mcp.json",),
            variables=frozenset({"env", "editor"}),
        ),
        Host(
            "vscode",
            "VS Code",
            root_key="servers",
            project_file=".vscode/mcp.json",
            user_files=(".config/Code/User/mcp.json", f"{_MACOS_APP_SUPPORT}/Code/User/mcp.json"),
            variables=frozenset({"env", "editor", "input"}),
            has_type_key=True,
        ),
        Host(
            "codex",
            "Codex",
            root_key="mcp_servers",
            project_file=".codex/config.toml",
            user_files=(".codex/config.toml",),
            headers_key="http_headers",
        ),
        Host(
            "gemini",
            "Gemini CLI",
            project_file=".gemini/settings.json",
            user_files=(".gemini/settings.json",),
            variables=frozenset({"braces", "bare"}),
            url_key="httpUrl",
        ),
        Host(
            "windsurf",
            "Windsurf",
            user_files=(".codeium/windsurf/mcp_config.json",),
            variables=frozenset({"env", "file"}),
            url_key="serverUrl",
        ),
        Host(
            "zed",
            "Zed",
            root_key="context_servers",
            project_file=".zed/settings.json",
            user_files=(".config/zed/settings.json",),
        ),
    )
}

UNKNOWN_HOST = Host("other", "a host", variables=frozenset({"braces", "env", "editor", "input", "file"}))
"""The host that is assumed for an `mcpServers` file whose name does not identify one."""
