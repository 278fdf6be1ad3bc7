"""A server ready to be reached: its variables are expanded, so it is never stored or shown."""

import os
import re
from pathlib import Path

from msgspec import Struct

from toolvet.config.model import Config
from toolvet.config.server import Auth, Transport
from toolvet.errors import UsageError
from toolvet.process import Command

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Target(Struct, frozen=True, kw_only=True):
    name: str
    command: Command | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    auth: Auth | None = None
    transport: Transport | None = None
    protocol: str | None = None
    timeout_s: float = 30
    start_timeout_s: float = 60
    shown: str = ""
    """The command or URL as it was written, and where: safe to print."""
    secrets: frozenset[str] = frozenset()
    """Values to mask wherever they turn up."""


def expand(text: str, variables: dict[str, str]) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from these variables, and then from the environment."""

    def value(found: re.Match[str]) -> str:
        given = variables.get(found[1], os.environ.get(found[1]) or found[2])
        if given is None:
            raise UsageError(f"the variable {found[1]} is not set")
        return given

    return _VARIABLE.sub(value, text)


def resolve(config: Config, name: str, *, workspace: Path | None = None) -> Target:
    server = config.servers[name]
    variables = {"workspace": str(workspace or config.folder)}
    command = None
    if server.command:
        argv = [expand(word, variables) for word in (server.command, *server.args)]
        env = {key: expand(value, variables) for key, value in server.env.items()}
        command = Command(argv, env, config.folder / expand(server.cwd, variables))
    return Target(
        name=name,
        command=command,
        url=server.url and expand(server.url, variables),
        headers={key: expand(value, variables) for key, value in server.headers.items()},
        auth=server.auth,
        transport=server.transport,
        protocol=server.protocol,
        timeout_s=server.timeout_s,
        start_timeout_s=server.start_timeout_s or server.timeout_s,
        shown=server.url or " ".join([server.command or "", *server.args]),
    )
