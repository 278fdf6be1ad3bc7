"""The configuration of one server, as the user wrote it."""

import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from toolvet.config.auth import Auth
from toolvet.config.probe import Probe
from toolvet.config.sandbox import SandboxSettings, check_host
from toolvet.config.section import Origin, Seconds, Section
from toolvet.config.services import ServiceSettings
from toolvet.core.text import one_line
from toolvet.core.wire.revisions import REVISIONS

Transport = Literal["stdio", "http", "sse"]

_COMMAND_DEFAULTS: dict[str, Any] = {"command": None, "args": (), "env": {}, "env_file": None}
_URL_DEFAULTS: dict[str, Any] = {"url": None, "headers": {}, "auth": None}


class ServerVariant(Section):
    """Another way to reach the same server. It holds only the keys that differ from the server's."""

    command: str | None = None
    args: tuple[str, ...] | None = None
    cwd: str | None = None
    env: dict[str, str] | None = None
    url: str | None = None
    headers: dict[str, str] | None = None
    auth: Auth | None = None
    transport: Transport | None = None
    protocol: str | None = None
    timeout_s: Seconds | None = None
    start_timeout_s: Seconds | None = None

    def __post_init__(self) -> None:
        _check_revision(self.protocol)

    def overrides(self) -> dict[str, Any]:
        """Return the keys that this variant sets, with their values."""
        return {key: value for key, value in structs.asdict(self).items() if value is not None}


class ServerConfig(Section):
    """One entry of `servers`. Its variables are not yet expanded; `resolve` turns it into a `Target`."""

    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str = "."
    env: dict[str, str] = {}
    env_file: str | None = None
    """A dotenv file with further variables. `env` overrides them."""
    url: str | None = None
    headers: dict[str, str] = {}
    auth: Auth | None = None
    transport: Transport | None = None
    """The transport to use. By default it is detected."""
    protocol: str | None = None
    """The protocol revision to require. By default it is detected."""
    timeout_s: Seconds = 30
    start_timeout_s: Seconds | None = None
    variants: dict[str, ServerVariant] = {}
    probes: tuple[Probe, ...] = ()
    token_budget: Annotated[int, Meta(gt=0)] | None = None
    sandbox: SandboxSettings | None = None
    services: dict[str, ServiceSettings] = {}
    """What the user knows about the APIs and databases that the server uses, by host."""
    disposable: bool = False
    origin: Origin = None
    read_content: bool = True
    """Whether `lock`, `check`, `watch` and `audit` read the resources and prompts that no probe names."""

    def __post_init__(self) -> None:
        _check_revision(self.protocol)
        for host in self.services:
            check_host(host)

    def with_overrides(self, keys: Mapping[str, Any]) -> "ServerConfig":
        """Return a copy with these keys overridden. `env` and `headers` are merged, and other keys are replaced.

        A `url` with no key of a command drops the existing command. A `command` with no `url` drops the existing URL.
        """
        cleared: dict[str, Any] = {}
        if keys.get("url") and not keys.keys() & _COMMAND_DEFAULTS:
            cleared = {**_COMMAND_DEFAULTS, "transport": None}
        elif keys.get("command") and not keys.get("url"):
            cleared = {**_URL_DEFAULTS, "transport": None}
        elif keys.get("url"):
            cleared = {"transport": None}
        merged = {key: {**getattr(self, key), **keys[key]} for key in ("env", "headers") if key in keys}
        return structs.replace(self, **{**cleared, **keys, **merged})

    def variant(self, name: str) -> "ServerConfig":
        return self.with_overrides({**self.variants[name].overrides(), "variants": {}}).normalize()

    def normalize(self) -> "ServerConfig":
        """Validate the server and split its command into words, after all overrides have been applied.

        Raises `ValueError` if the keys do not describe a way to reach a server.
        """
        if not self.command and not self.url:
            raise ValueError('it needs a "command" to start or a "url" to connect to')
        if self.transport == "stdio" and self.url:
            raise ValueError('the transport "stdio" takes no "url"')
        if self.transport in ("http", "sse") and not self.url:
            raise ValueError(f'the transport "{self.transport}" needs a "url"')
        if not self.url and (self.auth or self.headers):
            raise ValueError('"headers" and "auth" need a "url". A stdio server takes its credentials from "env"')
        return self._split_command()

    def _split_command(self) -> "ServerConfig":
        """Split a `command` such as `npx -y thing` into the program and its arguments.

        A command with a slash or a variable before its first space may be a path with spaces, and is left whole.
        """
        first, _, rest = (self.command or "").strip().partition(" ")
        if not rest or "/" in first or "$" in first:
            return self
        program, *words = shlex.split(f"{first} {rest}")
        return structs.replace(self, command=program, args=(*words, *self.args))


def check_server_name(name: str) -> None:
    """Raise `ValueError` unless the server's name can be part of routes, file names and `SERVER/TOOL` patterns."""
    if not name.strip(". ") or "/" in name or not name.isprintable() or len(name) > 100:
        raise ValueError('a name needs 1 to 100 printable characters, and no "/"')


def _check_revision(protocol: str | None) -> None:
    if protocol is not None and protocol not in REVISIONS:
        raise ValueError(f'"{one_line(protocol)}" is not a protocol revision. Use one of {", ".join(REVISIONS)}')
