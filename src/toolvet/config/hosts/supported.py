"""The supported hosts, with the locations of their files and the way each writes a server's entry."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Host(NamedTuple):
    """An application that uses MCP servers, and the format of the file in which it lists them."""

    id: str
    title: str
    root_key: str = "mcpServers"
    project_files: tuple[str, ...] = ()
    """Paths below a project's folder, the usual one first."""
    user_files: tuple[str, ...] = ()
    """Paths below the home folder: the one on Linux, and then others, such as the one on macOS."""
    variables: frozenset[str] = frozenset()
    """The notations it expands: `braces` ${A}, `bare` $A, `env` ${env:A}, `input`, `file`, `editor` ${userHome}, and
    `no_dollar` {env:A}."""
    url_key: str | None = "url"
    """The key that holds a server's URL, or None if the file takes only local servers."""
    headers_key: str = "headers"
    has_type_key: bool = False
    """Whether an entry names its transport in `type`."""
    only_tools_key: str | None = None
    """The key that lists the only tools that the host offers to its model."""
    except_tools_key: str | None = None
    redirect_uri: str = "http://localhost:{port}/callback"
    """Where a login returns to, for an OAuth client that was registered for this host."""
    callback_port: int = 0
    """The port in `redirect_uri` if the entry names none, or 0 if the host takes a free one."""

    def stdio_entry(self, command: str, args: Sequence[str], env: Mapping[str, str] | None = None) -> dict[str, Any]:
        if self.id == "opencode":
            return {"type": "local", "command": [command, *args], **({"environment": dict(env)} if env else {})}
        kind = {"type": "stdio"} if self.has_type_key else {}
        return {**kind, "command": command, "args": list(args), **({"env": dict(env)} if env else {})}

    def http_entry(self, url: str, headers: Mapping[str, str] | None = None) -> dict[str, Any]:
        if self.url_key is None:
            raise ValueError(f"the file of {self.title} takes only servers that it starts itself")
        kind = {"type": "remote" if self.id == "opencode" else "http"} if self.has_type_key else {}
        return {**kind, self.url_key: url, **({self.headers_key: dict(headers)} if headers else {})}

    def variable_reference(self, variable: str) -> str | None:
        """Return the notation for an environment variable in this host's file, or None if it has none."""
        if "no_dollar" in self.variables:
            return f"{{env:{variable}}}"
        if "env" in self.variables:
            return f"${{env:{variable}}}"
        return f"${{{variable}}}" if "braces" in self.variables else None

    def render(self, entries: Mapping[str, Mapping[str, Any]]) -> str:
        """Return the text of a file of this host that lists these entries."""
        import json

        if self.id != "codex":
            return json.dumps({self.root_key: entries}, indent=2, ensure_ascii=False) + "\n"
        return "\n".join(
            f"[{self.root_key}.{to_toml(name)}]\n"
            + "".join(f"{key} = {to_toml(value)}\n" for key, value in entry.items())
            for name, entry in entries.items()
        )

    def project_paths(self, folder: Path) -> list[Path]:
        return [folder / name for name in self.project_files]

    def usual_file(self, folder: Path) -> str:
        """Return the file for new entries: the project's if the host has one, and otherwise the user's."""
        if self.project_files:
            return next((name for name in self.project_files if (folder / name).is_file()), self.project_files[0])
        return f"~/{self.user_files[-1 if sys.platform == 'darwin' else 0]}"

    def user_paths(self) -> list[Path]:
        return [Path.home() / name for name in self.user_files]


def to_toml(value: Any) -> str:
    import json

    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{to_toml(key)} = {to_toml(member)}" for key, member in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


_MACOS_APP_SUPPORT = "Library/Application Support"

HOSTS = {
    host.id: host
    for host in (
        Host(
            "claude-code",
            "Claude Code",
            project_files=(".mcp.json",),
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
            project_files=(".cursor/mcp.json",),
            user_files=(".cursor/mcp.json",),
            variables=frozenset({"env", "editor"}),
        ),
        Host(
            "vscode",
            "VS Code",
            root_key="servers",
            project_files=(".vscode/mcp.json",),
            user_files=(".config/Code/User/mcp.json", f"{_MACOS_APP_SUPPORT}/Code/User/mcp.json"),
            variables=frozenset({"env", "editor", "input"}),
            has_type_key=True,
        ),
        Host(
            "codex",
            "Codex",
            root_key="mcp_servers",
            project_files=(".codex/config.toml",),
            user_files=(".codex/config.toml",),
            headers_key="http_headers",
            only_tools_key="enabled_tools",
            except_tools_key="disabled_tools",
            redirect_uri="http://127.0.0.1:{port}/callback",
        ),
        Host(
            "gemini",
            "Gemini CLI",
            project_files=(".gemini/settings.json",),
            user_files=(".gemini/settings.json",),
            variables=frozenset({"braces", "bare"}),
            url_key="httpUrl",
            only_tools_key="includeTools",
            except_tools_key="excludeTools",
            redirect_uri="http://localhost:{port}/oauth/callback",
            callback_port=7777,
        ),
        Host(
            "windsurf",
            "Windsurf",
            user_files=(".codeium/windsurf/mcp_config.json",),
            variables=frozenset({"env", "file"}),
            url_key="serverUrl",
            except_tools_key="disabledTools",
        ),
        Host(
            "zed",
            "Zed",
            root_key="context_servers",
            project_files=(".zed/settings.json",),
            user_files=(".config/zed/settings.json",),
        ),
        Host(
            "devin",
            "Devin",
            project_files=(".devin/mcp_config.json",),
            user_files=(".config/devin/mcp_config.json",),
            variables=frozenset({"env", "file"}),
        ),
        Host(
            "opencode",
            "OpenCode",
            root_key="mcp",
            project_files=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
            user_files=(".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
            variables=frozenset({"no_dollar"}),
            has_type_key=True,
            redirect_uri="http://127.0.0.1:{port}/mcp/oauth/callback",
            callback_port=19876,
        ),
    )
}

UNKNOWN_HOST = Host("other", "a host", variables=frozenset({"braces", "env", "editor", "input", "file"}))
"""The host that is assumed for an `mcpServers` file whose name does not identify one."""
