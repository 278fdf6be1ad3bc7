"""Treat `mcp-remote URL` as the remote server that it is.

That program only carries a host's stdio to a URL, which toolvet can do itself. A command with an option that toolvet
cannot honour stays a local server, so that nothing the user asked for is dropped.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from msgspec import structs

from toolvet.config.auth import Auth, ClientCredentials, LoginSettings
from toolvet.config.server import ServerConfig, Transport
from toolvet.core.package_runners import parse_runner_command

_PACKAGE = re.compile(r"mcp-remote(@[^/:]+)?")
_TRANSPORTS: dict[str, Transport | None] = {
    "http-only": "http",
    "sse-only": "sse",
    "http-first": None,
    "sse-first": None,
}
_CLIENT, _METADATA = "--static-oauth-client-info", "--static-oauth-client-metadata"
_VALUE_OPTIONS = (
    *("--header", "--transport", _CLIENT, _METADATA, "--client-metadata-url", "--token-endpoint", "--host"),
    *("--callback-path", "--auth-timeout", "--connect-timeout", "--body-timeout", "--headers-timeout"),
    *("--ping-interval", "--protocol"),
)
_SWITCHES = ("--allow-http", "--debug", "--silent", "--keep-alive", "--no-oauth", "--client-credentials")


class UnsupportedOptionError(ValueError):
    """The command of `mcp-remote` asks for something that toolvet cannot do in its place."""


def with_remote_servers(servers: Mapping[str, ServerConfig]) -> dict[str, ServerConfig]:
    """Return the servers, with the URL in place of each `mcp-remote` that toolvet can stand in for."""
    return {name: _as_remote_if_possible(server) for name, server in servers.items()}


def as_remote(server: ServerConfig) -> ServerConfig | None:
    """Return the remote server behind an `mcp-remote` command, or None if the command is another.

    With `sandbox.hosts`, the user has chosen to run that program itself in the sandbox.
    """
    if server.url or (server.sandbox and server.sandbox.hosts) or (words := _arguments(server)) is None:
        return None
    options, (url, *port) = _split([_with_own_variables(word, server.env) for word in words])
    if server.env_file and any("${" in word for word in words):
        raise UnsupportedOptionError("a variable from `env_file`")
    headers = [header.partition(":") for header in options["--header"]]
    if any(not colon for _, colon, _ in headers):
        raise UnsupportedOptionError("a --header that is not written as NAME:VALUE")
    return structs.replace(
        server,
        command=None,
        args=(),
        env={},
        env_file=None,
        url=url,
        headers={name: value.strip() for name, _, value in headers},
        transport=_TRANSPORTS.get(_last(options, "--transport") or ""),
        auth=_auth(options, next(iter(port), None)),
    )


def _as_remote_if_possible(server: ServerConfig) -> ServerConfig:
    try:
        return as_remote(server) or server
    except UnsupportedOptionError:
        return server


def _arguments(server: ServerConfig) -> Sequence[str] | None:
    """Return the arguments of `mcp-remote`, whether a package runner starts it or it is installed."""
    words = [server.command or "", *server.args]
    if (runner := parse_runner_command(words)) and runner.registry == "npm":
        words = [word for word in runner.rest if word != "--"] if _PACKAGE.fullmatch(runner.package or "") else []
    return words[1:] if words[1:] and _PACKAGE.fullmatch(PurePath(words[0]).name) else None


def _with_own_variables(word: str, env: Mapping[str, str]) -> str:
    """Fill in `${NAME}` from the server's `env`, as `mcp-remote` does. Any other name comes from toolvet's own."""
    return re.sub(r"\$?\$\{(\w+)\}", lambda found: env.get(found[1], f"${{{found[1]}}}"), word)


def _split(words: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    options: dict[str, list[str]] = defaultdict(list)
    others = []
    for word in (remaining := iter(words)):
        if word in _VALUE_OPTIONS:
            options[word].append(next(remaining, ""))
        elif word in _SWITCHES:
            options[word].append("")
        elif word.startswith("-"):
            raise UnsupportedOptionError(word.partition("=")[0])
        else:
            others.append(word)
    if not others or not others[0].startswith(("http://", "https://", "${")) or not all(map(str.isdigit, others[1:])):
        raise UnsupportedOptionError("arguments other than a URL and a port")
    return options, others


def _last(options: Mapping[str, list[str]], name: str) -> str | None:
    return next(reversed(options[name]), None)


def _auth(options: Mapping[str, list[str]], port: str | None) -> Auth | None:
    client, metadata = _json_object(options, _CLIENT), _json_object(options, _METADATA)
    keys: dict[str, Any] = {key: str(client[key]) for key in ("client_id", "client_secret") if client.get(key)}
    keys |= {"scopes": tuple(str(metadata["scope"]).split())} if metadata.get("scope") else {}
    try:
        if options["--client-credentials"]:
            return Auth(client_credentials=ClientCredentials(**keys, token_url=_last(options, "--token-endpoint")))
        keys |= {"client_metadata_url": url} if (url := _last(options, "--client-metadata-url")) else {}
        if port:
            host, path = _last(options, "--host") or "localhost", _last(options, "--callback-path") or "/oauth/callback"
            keys["redirect_uri"] = f"http://{host}:{port}{path}"
        return Auth(login=LoginSettings(**keys)) if keys else None
    except ValueError:
        raise UnsupportedOptionError(f"an incomplete {_CLIENT}") from None


def _json_object(options: Mapping[str, list[str]], name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_last(options, name) or "{}"))
    except (ValueError, TypeError):
        raise UnsupportedOptionError(f"{name} from a file") from None
