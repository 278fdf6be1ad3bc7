"""Convert one entry of a host's file into a `ServerConfig`.

One struct reads the entries of all hosts, because their keys do not clash and people paste entries from one host's
instructions into another host's file.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from msgspec import Struct, field

from toolvet.config.auth import Auth, Login
from toolvet.config.hosts.dialect import Dialect
from toolvet.config.section import Seconds
from toolvet.config.server import Server, Transport
from toolvet.config.variables import literal

_Scalar = str | int | float | bool
_TRANSPORTS: dict[str, Transport | None] = {"sse": "sse", "http": None, "streamablehttp": "http", "stdio": None}
"""The transport for each `type`. `http` is left to detection, which falls back to HTTP+SSE as hosts do."""


class NotUsable(Exception):
    """The entry is valid for its host, but toolvet cannot start it or connect to it."""


class _NestedCommand(Struct):
    """Zed's older form of `command`, which is an object with the path, the arguments and the environment."""

    path: str
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = None


class _OAuth(Struct, rename="camel"):
    client_id: str | None = None
    client_secret: str | None = None
    scopes: list[str] | str = []
    callback_port: int = 0


class _NamedVariable(Struct):
    name: str


class Entry(Struct):
    """One server entry of a host's file, with the keys of every supported host."""

    type: str | None = None
    command: str | _NestedCommand | None = None
    args: list[_Scalar] | None = None
    cwd: str | None = None
    env: dict[str, _Scalar | None] | None = None
    env_file: str | None = field(default=None, name="envFile")
    env_vars: list[str | _NamedVariable] = []
    url: str | None = None
    http_url: str | None = field(default=None, name="httpUrl")
    server_url: str | None = field(default=None, name="serverUrl")
    headers: dict[str, _Scalar | None] | None = None
    http_headers: dict[str, _Scalar | None] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str | None = None
    oauth: _OAuth | bool | None = None
    enabled: bool = True
    disabled: bool = False
    timeout: float | None = None
    tool_timeout_sec: Seconds | None = None
    startup_timeout_sec: Seconds | None = None
    startup_timeout_ms: Seconds | None = None

    def server(self, dialect: Dialect) -> Server:
        if self.disabled or not self.enabled:
            raise NotUsable("it is switched off")
        url = self.http_url or self.server_url or self.url
        kind = (self.type or "").lower().replace("-", "").replace("_", "")
        if url and (kind not in ("stdio", "") or not self.command):
            return Server(**self._remote(url, kind, dialect), **self._timeouts(dialect))
        if not self.command and dialect.host.id == "zed":
            raise NotUsable("an extension provides it, and the file does not say how to start it")
        return Server(**self._local(dialect), **self._timeouts(dialect))

    def _local(self, dialect: Dialect) -> dict[str, Any]:
        start = self.command
        if not isinstance(start, _NestedCommand):
            start = _NestedCommand(start or "", self.args, self.env)
        passed_on = [each if isinstance(each, str) else each.name for each in self.env_vars]
        return {
            "command": dialect.translate(start.path),
            "args": tuple(dialect.translate(_text(word)) for word in start.args or ()),
            "env": {name: f"${{{name}:-}}" for name in passed_on} | _texts(start.env, dialect.translate),
            "env_file": self.env_file and _in_project(self.env_file, dialect),
            "cwd": _in_project(self.cwd or ".", dialect),
        }

    def _remote(self, url: str, kind: str, dialect: Dialect) -> dict[str, Any]:
        if url.startswith(("unix:", "pipe:", "ws:", "wss:")):
            raise NotUsable(f"toolvet does not connect to {url.partition(':')[0]}:// addresses")
        headers = _texts(self.http_headers | (self.headers or {}), dialect.translate_sent)
        return {
            "url": dialect.translate_sent(url),
            "headers": headers | {name: f"${{{variable}}}" for name, variable in self.env_http_headers.items()},
            "auth": self._auth(dialect),
            "transport": "http" if self.http_url else _TRANSPORTS.get(kind),
        }

    def _auth(self, dialect: Dialect) -> Auth | None:
        if self.bearer_token_env_var:
            return Auth(bearer=f"${{{self.bearer_token_env_var}}}")
        if not isinstance(client := self.oauth, _OAuth):
            return None
        login = Login(
            client_id=client.client_id and dialect.translate_sent(client.client_id),
            client_secret=client.client_secret and dialect.translate_sent(client.client_secret),
            scopes=tuple(client.scopes.split() if isinstance(client.scopes, str) else client.scopes),
            port=client.callback_port,
        )
        return Auth(login=login)

    def _timeouts(self, dialect: Dialect) -> dict[str, Any]:
        # Other hosts have a `timeout` key too, in differing units, so only Gemini's is read.
        timeout_ms = max(self.timeout or 0, 0) if dialect.host.id == "gemini" else 0
        given = {
            "timeout_s": self.tool_timeout_sec or timeout_ms / 1000,
            "start_timeout_s": self.startup_timeout_sec or (self.startup_timeout_ms or 0) / 1000,
        }
        return {key: seconds for key, seconds in given.items() if seconds}


def _in_project(written: str, dialect: Dialect) -> str:
    path = dialect.translate(written)
    return path if path.startswith(("$", "~")) else str(PurePath(literal(dialect.project), path))


def _text(value: _Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _texts(values: Mapping[str, _Scalar | None] | None, translate: Callable[[str], str]) -> dict[str, str]:
    return {key: translate(_text(value)) for key, value in (values or {}).items() if value is not None}
