"""Resolve a server's configuration into a `Target` by expanding its variables, and collect its secrets."""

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
from toolvet.config.env_files import read_env_file, runner_variables
from toolvet.config.model import Config
from toolvet.config.server import ServerConfig, Transport
from toolvet.config.variables import MissingVariableError, expand, expand_home, find_references, keyed_strings
from toolvet.core.errors import UsageError
from toolvet.core.process import Command
from toolvet.core.text import did_you_mean, one_line

T = TypeVar("T")

DEFAULT_START_TIMEOUT_S = 60
_INVALID_EXEC_CHARS = "[\0\ud800-\udc7f\udd00-\udfff]"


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
    description: str = ""
    """The command or URL as it was written, with its file and line. This text is safe to print."""
    secrets: frozenset[str] = frozenset()
    """The values to mask wherever they appear."""

    @property
    def has_authorization_header(self) -> bool:
        return "authorization" in map(str.lower, self.headers)

    def __repr__(self) -> str:
        return f"Target({self.name!r}, {self.description!r})"


def resolve(config: Config, name: str, *, workspace: Path | None = None, variant: str | None = None) -> Target:
    """Expand one server's variables. Raise a `UsageError` that names any variable that is not set."""
    server = config.server(name)
    if variant is not None and variant not in server.variants:
        raise UsageError(f'server "{name}" has no variant "{variant}".{did_you_mean(variant, server.variants)}')
    server = server if variant is None else server.variant(variant)
    variables = config.variables(workspace) | _allocate_port(server)
    location = f"{server.origin.file}, line {server.origin.line}" if server.origin else None
    try:
        return Target(
            name=name,
            command=_resolve_command(server, variables, config.folder),
            url=server.url and _resolve_url(server.url, variables),
            headers={key: _resolve_header(key, value, variables) for key, value in server.headers.items()},
            auth=server.auth and _resolve_auth(server.auth, variables),
            folder=config.folder,
            transport=server.transport,
            protocol=server.protocol,
            timeout_s=server.timeout_s,
            start_timeout_s=server.start_timeout_s or _start_timeout_s(server),
            description=format_server(server) + (f"   ({location})" if location else ""),
            secrets=frozenset(_server_secrets(server, variables, config.folder)),
        )
    except UsageError as error:
        kind = MissingVariableError if isinstance(error, MissingVariableError) else UsageError
        raise kind(f'{location + ": " if location else ""}server "{name}": {error}') from None


def known_secrets(config: Config) -> frozenset[str]:
    """Return every secret that the configuration holds or refers to. Variables that are not set are skipped."""
    variables = config.variables()
    servers = list(config.servers.values())
    for scenario in config.scenarios:
        if isinstance(scenario.servers, dict):
            servers += filter(None, scenario.servers.values())
    servers += [
        server.with_overrides(variant.overrides()) for server in servers for variant in server.variants.values()
    ]
    found = {secret for server in servers for secret in _server_secrets(server, variables, config.folder)}
    for name, text in keyed_strings(to_builtins([config.watch, config.policy, config.scenarios])):
        found.update(_referenced_secrets(text, variables))
        if text.startswith(("http", "${")) or name.isupper():
            found.update(secrets.find_in_setting(name, _try_expand(text, variables)))
    if config.judge and config.judge.api_key:
        found.update(secrets.find_in_setting("api_key", _try_expand(config.judge.api_key, variables)))
    return frozenset(found)


def format_server(server: ServerConfig) -> str:
    """Return the server's URL or command for display, with variables unexpanded and literal secrets masked."""
    words = [server.url] if server.url else [server.command or "", *server.args]
    literal_secrets = set(secrets.find_in_arguments(words))
    masked = [secrets.mask(word, literal_secrets).replace("$${", "${") for word in words]
    return one_line(masked[0] if server.url else shlex.join(masked), 1000)


def _start_timeout_s(server: ServerConfig) -> float:
    """Return the default start timeout.

    It is long because a launcher may download the server first. But a user who sets `timeout_s` expects it to limit a
    hang at the start too.
    """
    return DEFAULT_START_TIMEOUT_S if server.timeout_s == ServerConfig().timeout_s else server.timeout_s


def _allocate_port(server: ServerConfig) -> dict[str, str]:
    if "${port}" not in (server.url or ""):
        return {}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return {"port": str(listener.getsockname()[1])}


def _resolve_command(server: ServerConfig, variables: Mapping[str, str], folder: Path) -> Command | None:
    if not server.command:
        return None
    program = expand_home(expand(server.command, variables, may_be_empty=False))
    argv = [program, *(expand(word, variables) for word in server.args)]
    env = _read_env_file(server, variables, folder) | {
        key: expand(value, variables) for key, value in server.env.items()
    }
    cwd = expand(server.cwd, variables)
    if re.search(_INVALID_EXEC_CHARS, "".join([*argv, *env, *env.values(), cwd])) or any(
        not key or "=" in key for key in env
    ):
        raise UsageError(
            "its command, folder or environment holds a NUL, an unpaired surrogate, or a variable whose name is empty "
            'or has a "=". No program can be started with that. Remove it.'
        )
    return Command(argv, env, folder / expand_home(cwd))


def _read_env_file(server: ServerConfig, variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    if not server.env_file:
        return {}
    return read_env_file(folder / expand_home(expand(server.env_file, variables)))


def _resolve_url(template: str, variables: Mapping[str, str]) -> str:
    url = expand(template, variables, may_be_empty=False).strip()
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    raise UsageError(
        f'"{format_server(ServerConfig(url=template))}" is not a URL of the form http(s)://HOST[:PORT]/PATH.'
    )


def _resolve_header(name: str, template: str, variables: Mapping[str, str]) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise UsageError(f'"{one_line(name.partition(":")[0])}" is not a header name. Write NAME: VALUE.')
    value = expand(template, variables, may_be_empty=False).strip()
    if not value.replace("\t", " ").isprintable():
        raise UsageError(f"the header {name} holds a line break, a no-break space or another invisible character.")
    return value


def _resolve_auth(auth: Auth, variables: Mapping[str, str]) -> Auth:
    invalid_tokens = {"expired_token": auth.expired_token, "other_audience_token": auth.other_audience_token}
    to_expand = structs.replace(auth, command=auth.argv, **dict.fromkeys(invalid_tokens))
    return structs.replace(_expand_nested(to_expand, variables), **invalid_tokens)


def _expand_nested(value: T, variables: Mapping[str, str]) -> T:
    result: Any = value
    if isinstance(value, str):
        result = expand(value, variables, may_be_empty=False).strip()
    elif isinstance(value, tuple):
        result = tuple(_expand_nested(item, variables) for item in value)
    elif isinstance(value, Struct):
        result = structs.replace(value, **{k: _expand_nested(v, variables) for k, v in structs.asdict(value).items()})
    return result  # type: ignore[no-any-return]


def _server_secrets(server: ServerConfig, variables: Mapping[str, str], folder: Path) -> Iterator[str]:
    settings = [*keyed_strings([server.env, server.headers, to_builtins(server.auth)])]
    words = [server.command or "", *server.args, server.url or "", *(server.auth.argv if server.auth else ())]
    for text in (*words, *(text for _, text in settings)):
        yield from _referenced_secrets(text, variables)
    for name, text in settings:
        yield from secrets.find_in_setting(name, _try_expand(text, variables))
    yield from secrets.find_in_arguments([_try_expand(word, variables) for word in words])
    with suppress(UsageError):
        for name, value in _read_env_file(server, variables, folder).items():
            yield from secrets.find_in_variable(name, value)
    with suppress(UsageError):
        argv = [_try_expand(word, variables) for word in (server.command or "", *server.args)]
        for name, value in runner_variables(argv, folder / expand_home(expand(server.cwd, variables))).items():
            yield from secrets.find_in_variable(name, value)


def _referenced_secrets(text: str, variables: Mapping[str, str]) -> Iterator[str]:
    for reference in find_references(text):
        with suppress(UsageError):
            if reference.name not in variables and (value := reference._replace(default=None).value(variables)):
                yield from secrets.find_in_variable(reference.name, value)


def _try_expand(text: str, variables: Mapping[str, str]) -> str:
    try:
        return expand(text, variables)
    except UsageError:
        return text
