"""Convert one entry of a host's file into a `ServerConfig`.

One struct reads the entries of all hosts, because their keys do not clash and people paste entries from one host's
instructions into another host's file.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from msgspec import Struct, convert, field

from toolvet.config.auth import Auth
from toolvet.config.hosts.oauth_entry import login_settings
from toolvet.config.hosts.translator import VariableTranslator
from toolvet.config.section import Seconds
from toolvet.config.server import ServerConfig, Transport
from toolvet.config.variables import escape_variables

_Scalar = str | int | float | bool
_TRANSPORTS: dict[str, Transport | None] = {"sse": "sse", "http": None, "streamablehttp": "http", "stdio": None}
"""The transport for each `type`. `http` is left to detection, which falls back to HTTP+SSE as hosts do."""


class UnusableEntryError(Exception):
    """The entry is valid for its host, but toolvet cannot start it or connect to it."""


class _NestedCommand(Struct):
    """Zed's older form of `command`, which is an object with the path, the arguments and the environment."""

    path: str
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = None


class _StageTimeouts(Struct):
    """OpenCode's timeouts, in milliseconds."""

    startup: float = 0
    execution: float = 0


class _NamedVariable(Struct):
    name: str


class HostEntry(Struct):
    """One server entry of a host's file, with the keys of every supported host."""

    type: str | None = None
    command: str | list[_Scalar] | _NestedCommand | None = None
    args: list[_Scalar] | None = None
    cwd: str | None = None
    env: dict[str, _Scalar | None] | None = None
    environment: dict[str, _Scalar | None] | None = None
    env_file: str | None = field(default=None, name="envFile")
    env_vars: list[str | _NamedVariable] = []
    url: str | None = None
    http_url: str | None = field(default=None, name="httpUrl")
    server_url: str | None = field(default=None, name="serverUrl")
    headers: dict[str, _Scalar | None] | None = None
    http_headers: dict[str, _Scalar | None] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str | None = None
    oauth: dict[str, Any] | bool | None = None
    auth: Any = None
    """Cursor's OAuth client. Other hosts put other things under this key."""
    timeout: float | str | _StageTimeouts | None = None
    tool_timeout_sec: Seconds | None = None
    startup_timeout_sec: Seconds | None = None
    startup_timeout_ms: Seconds | None = None

    def to_server(self, translator: VariableTranslator) -> ServerConfig:
        url = self.http_url or self.server_url or self.url
        kind = (self.type or "").lower().replace("-", "").replace("_", "")
        if kind == "sdk":
            raise UnusableEntryError("it runs inside its host")
        if url and (kind not in ("stdio", "local", "") or not self.command):
            return ServerConfig(**self._remote_fields(url, kind, translator), **self._timeout_fields(translator))
        if not self.command and translator.host.id == "zed":
            raise UnusableEntryError("an extension provides it, and the file does not say how to start it")
        return ServerConfig(**self._local_fields(translator), **self._timeout_fields(translator))

    def _local_fields(self, translator: VariableTranslator) -> dict[str, Any]:
        command = self.command
        if not isinstance(command, _NestedCommand):
            program, *words = command if isinstance(command, list) else [command or ""]
            command = _NestedCommand(_to_text(program), [*words, *(self.args or ())], self.env or self.environment)
        is_claude_plugin = translator.is_in_plugin and translator.host.id in ("claude-code", "other")
        inherited = [each if isinstance(each, str) else each.name for each in self.env_vars]
        return {
            "command": translator.translate(command.path),
            "args": tuple(translator.translate(_to_text(word)) for word in command.args or ()),
            "env": {name: f"${{{name}:-}}" for name in inherited}
            | ({"CLAUDE_PLUGIN_ROOT": translator.project_path} if is_claude_plugin else {})
            | _translate_values(command.env, translator.translate),
            "env_file": self.env_file and _project_path(self.env_file, translator),
            "cwd": _project_path(self.cwd or ".", translator),
        }

    def _remote_fields(self, url: str, kind: str, translator: VariableTranslator) -> dict[str, Any]:
        if url.startswith(("unix:", "pipe:", "ws:", "wss:")):
            raise UnusableEntryError(f"toolvet does not connect to {url.partition(':')[0]}:// addresses")
        headers = _translate_values(self.http_headers | (self.headers or {}), translator.translate_http_value)
        return {
            "url": translator.translate_http_value(url),
            "headers": headers | {name: f"${{{variable}}}" for name, variable in self.env_http_headers.items()},
            "auth": self._build_auth(translator),
            "transport": "http" if self.http_url else _TRANSPORTS.get(kind),
        }

    def _build_auth(self, translator: VariableTranslator) -> Auth | None:
        if self.bearer_token_env_var:
            return Auth(bearer=f"${{{self.bearer_token_env_var}}}")
        client = self.oauth if isinstance(self.oauth, dict) else self.auth
        if not isinstance(client, dict) or client.get("enabled") is False:
            return None
        return Auth(login=login_settings(client, translator))

    def _timeout_fields(self, translator: VariableTranslator) -> dict[str, Any]:
        # Hosts differ in the unit of a plain `timeout`, so only Gemini's is read.
        stages = self.timeout if isinstance(self.timeout, _StageTimeouts) else _StageTimeouts()
        if isinstance(self.timeout, float) and translator.host.id == "gemini":
            stages = _StageTimeouts(execution=self.timeout)
        timeouts = {
            "timeout_s": self.tool_timeout_sec or max(stages.execution, 0) / 1000,
            "start_timeout_s": self.startup_timeout_sec or max(self.startup_timeout_ms or stages.startup, 0) / 1000,
        }
        return {key: seconds for key, seconds in timeouts.items() if seconds}


def parse_entry(value: Any) -> HostEntry:
    """Read an entry. Raises `ValueError` if a key has the wrong type, unless the entry is switched off anyway."""
    if not isinstance(value, dict):
        return convert(value, HostEntry)
    if value.get("disabled") in (True, "true") or value.get("enabled") in (False, "false"):
        raise UnusableEntryError("it is switched off")
    # Some hosts name the type `transport`, and some nest the whole connection under that key.
    transport = value.get("transport")
    members = (transport if isinstance(transport, dict) else {"type": transport}) | value
    return convert({key: member for key, member in members.items() if member not in (None, [])}, HostEntry)


def _project_path(raw_path: str, translator: VariableTranslator) -> str:
    path = translator.translate(raw_path)
    return path if path.startswith(("$", "~")) else str(PurePath(escape_variables(translator.project), path))


def _to_text(value: _Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _translate_values(values: Mapping[str, _Scalar | None] | None, translate: Callable[[str], str]) -> dict[str, str]:
    return {key: translate(_to_text(value)) for key, value in (values or {}).items() if value is not None}
