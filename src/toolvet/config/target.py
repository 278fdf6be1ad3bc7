"""Resolve a server's configuration into a `Target` by expanding its variables, and collect its secrets."""

import io
import re
import shlex
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct, structs, to_builtins

from toolvet.config import secrets
from toolvet.config.auth import Auth
from toolvet.config.model import Config
from toolvet.config.server import Server, Transport
from toolvet.config.variables import expand, home_expanded, references
from toolvet.errors import UsageError
from toolvet.files import read_text
from toolvet.process import Command
from toolvet.text import did_you_mean, one_line

T = TypeVar("T")

DEFAULT_START_TIMEOUT_S = 60
_UNPASSABLE = "[\0\ud800-\udc7f\udd00-\udfff]"


class Target(Struct, frozen=True, kw_only=True):
    """A server that is ready to be started or connected to. It holds secrets, so it is never stored or shown."""

    name: str
    command: Command | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    auth: Auth | None = None
    """The `auth` section with its variables expanded, except in the two tokens that only `check --auth` needs."""
    folder: Path = Path()
    """The configuration's folder."""
    transport: Transport | None = None
    protocol: str | None = None
    timeout_s: float = 30
    start_timeout_s: float = DEFAULT_START_TIMEOUT_S
    shown: str = ""
    """The command or URL as it was written, with its file and line. This text is safe to print."""
    secrets: frozenset[str] = frozenset()
    """The values to mask wherever they appear."""

    @property
    def has_authorization_header(self) -> bool:
        return "authorization" in map(str.lower, self.headers)

    def __repr__(self) -> str:
        return f"Target({self.name!r}, {self.shown!r})"


def resolve(config: Config, name: str, *, workspace: Path | None = None, variant: str | None = None) -> Target:
    """Expand one server's variables. Raise a `UsageError` that names any variable that is not set."""
    server = config.server(name)
    if variant is not None and variant not in server.variants:
        raise UsageError(f'server "{name}" has no variant "{variant}".{did_you_mean(variant, server.variants)}')
    server = server if variant is None else server.variant(variant)
    variables = config.variables(workspace) | _port_for(server)
    where = f"{server.origin.file}, line {server.origin.line}" if server.origin else None
    try:
        return Target(
            name=name,
            command=_command(server, variables, config.folder),
            url=server.url and _url(server.url, variables),
            headers={key: _header(key, value, variables) for key, value in server.headers.items()},
            auth=server.auth and _auth(server.auth, variables),
            folder=config.folder,
            transport=server.transport,
            protocol=server.protocol,
            timeout_s=server.timeout_s,
            start_timeout_s=server.start_timeout_s or _start_timeout_s(server),
            shown=as_written(server) + (f"   ({where})" if where else ""),
            secrets=frozenset(_secrets(server, variables, config.folder)),
        )
    except UsageError as error:
        raise UsageError(f'{where + ": " if where else ""}server "{name}": {error}') from None


def known_secrets(config: Config) -> frozenset[str]:
    """Return every secret that the configuration holds or refers to. Variables that are not set are skipped."""
    variables = config.variables()
    servers = list(config.servers.values())
    for scenario in config.scenarios:
        if isinstance(scenario.servers, dict):
            servers += filter(None, scenario.servers.values())
    servers += [server.with_keys(variant.given()) for server in servers for variant in server.variants.values()]
    found = {secret for server in servers for secret in _secrets(server, variables, config.folder)}
    for name, text in _texts(to_builtins([config.watch, config.policy, config.scenarios])):
        found.update(_referred_secrets(text, variables))
        if text.startswith(("http", "${")) or name.isupper():
            found.update(secrets.of_setting(name, _as_far_as_set(text, variables)))
    if config.judge and config.judge.api_key:
        found.update(secrets.of_setting("api_key", _as_far_as_set(config.judge.api_key, variables)))
    return frozenset(found)


def as_written(server: Server) -> str:
    """Return the server's URL or command for display, with variables unexpanded and literal secrets masked."""
    words = [server.url] if server.url else [server.command or "", *server.args]
    typed = set(secrets.of_arguments(words))
    safe = [secrets.hidden(word, typed).replace("$${", "${") for word in words]
    return one_line(safe[0] if server.url else shlex.join(safe), 1000)


def _start_timeout_s(server: Server) -> float:
    """Return the default start timeout.

    It is long because a launcher may download the server first. But a user who sets `timeout_s` expects it to limit a
    hang at the start too.
    """
    return DEFAULT_START_TIMEOUT_S if server.timeout_s == Server().timeout_s else server.timeout_s


def _port_for(server: Server) -> dict[str, str]:
    if "${port}" not in (server.url or ""):
        return {}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return {"port": str(listener.getsockname()[1])}


def _command(server: Server, variables: Mapping[str, str], folder: Path) -> Command | None:
    if not server.command:
        return None
    program = home_expanded(expand(server.command, variables, may_be_empty=False))
    argv = [program, *(expand(word, variables) for word in server.args)]
    env = _env_file(server, variables, folder) | {key: expand(value, variables) for key, value in server.env.items()}
    cwd = expand(server.cwd, variables)
    if re.search(_UNPASSABLE, "".join([*argv, *env, *env.values(), cwd])) or any(not key or "=" in key for key in env):
        raise UsageError(
            "its command, folder or environment holds a NUL, an unpaired surrogate, or a variable whose name is empty "
            'or has a "=". No program can be started with that. Remove it.'
        )
    return Command(argv, env, folder / home_expanded(cwd))


def _env_file(server: Server, variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    if not server.env_file:
        return {}
    from dotenv import dotenv_values

    text = read_text(folder / home_expanded(expand(server.env_file, variables)))
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {key: value for key, value in values.items() if value is not None}


def _url(written: str, variables: Mapping[str, str]) -> str:
    url = expand(written, variables, may_be_empty=False).strip()
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    raise UsageError(f'"{as_written(Server(url=written))}" is not a URL of the form http(s)://HOST[:PORT]/PATH.')


def _header(name: str, written: str, variables: Mapping[str, str]) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise UsageError(f'"{one_line(name.partition(":")[0])}" is not a header name. Write NAME: VALUE.')
    value = expand(written, variables, may_be_empty=False).strip()
    if not value.replace("\t", " ").isprintable():
        raise UsageError(f"the header {name} holds a line break, a no-break space or another invisible character.")
    return value


def _auth(auth: Auth, variables: Mapping[str, str]) -> Auth:
    for_checks = {"expired_token": auth.expired_token, "other_audience_token": auth.other_audience_token}
    needed = structs.replace(auth, command=auth.argv, **dict.fromkeys(for_checks))
    return structs.replace(_expanded(needed, variables), **for_checks)


def _expanded(value: T, variables: Mapping[str, str]) -> T:
    result: Any = value
    if isinstance(value, str):
        result = expand(value, variables, may_be_empty=False).strip()
    elif isinstance(value, tuple):
        result = tuple(_expanded(item, variables) for item in value)
    elif isinstance(value, Struct):
        result = structs.replace(value, **{k: _expanded(v, variables) for k, v in structs.asdict(value).items()})
    return result  # type: ignore[no-any-return]


def _secrets(server: Server, variables: Mapping[str, str], folder: Path) -> Iterator[str]:
    settings = [*_texts([server.env, server.headers, to_builtins(server.auth)])]
    words = [server.command or "", *server.args, server.url or "", *(server.auth.argv if server.auth else ())]
    for text in (*words, *(text for _, text in settings)):
        yield from _referred_secrets(text, variables)
    for name, text in settings:
        yield from secrets.of_setting(name, _as_far_as_set(text, variables))
    yield from secrets.of_arguments([_as_far_as_set(word, variables) for word in words])
    with suppress(UsageError):
        for name, value in _env_file(server, variables, folder).items():
            yield from secrets.of_variable(name, value)


def _referred_secrets(text: str, variables: Mapping[str, str]) -> Iterator[str]:
    for reference in references(text):
        with suppress(UsageError):
            if reference.name not in variables and (value := reference._replace(default=None).value(variables)):
                yield from secrets.of_variable(reference.name, value)


def _as_far_as_set(text: str, variables: Mapping[str, str]) -> str:
    try:
        return expand(text, variables)
    except UsageError:
        return text


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string at any depth of the value, after the nearest key above it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _texts(member, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, name)
