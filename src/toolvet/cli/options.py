"""The options that select a command's servers: a configuration file, a URL, or the command after `--`."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from toolvet import config as configuration
from toolvet.config import Config
from toolvet.config.loading import find_in_repository
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line
from toolvet.core.wire.revisions import REVISIONS

Callback = Callable[..., None]

config_option = click.option(
    "-c", "--config", "path", type=Path, metavar="FILE", help="A toolvet.yaml, or a host's own file."
)

_TRAILING_COMMAND = "toolvet.trailing_command"
_FINDS_CONFIG = "toolvet.finds_config"
_OVERRIDES = "toolvet.overrides"
_NEEDS_NO_SERVER = "toolvet.needs_no_server"
_OPTIONS = (
    config_option,
    click.option("--url", metavar="URL", help="Use the one server at this URL, instead of a file."),
    click.option(
        "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header for --url. It may hold ${VAR}."
    ),
    click.option(
        "--env",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="A variable for -- COMMAND. A name alone passes on your value.",
    ),
    click.option("--transport", type=click.Choice(["http", "sse"]), help="The transport for --url. Default: detected."),
    click.option(
        "--protocol", type=click.Choice(REVISIONS), metavar="REVISION", help="The protocol revision. Default: detected."
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        metavar="SECONDS",
        help="How long to wait for each reply.",
    ),
)


class ServerCommand(click.Command):
    """A command that accepts a server's command line after `--`, separately from its own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            separator = args.index("--")
            args, ctx.meta[_TRAILING_COMMAND] = args[:separator], args[separator + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND [ARG]...]"]


def with_config(callback: Callback) -> Callback:
    """Add the options that select servers to a command, and pass it the resulting configuration as `config`."""

    @wraps(callback)
    def wrapper(
        path: Path | None,
        url: str | None,
        headers: Sequence[str],
        env: Sequence[str],
        transport: str | None,
        protocol: str | None,
        timeout: float | None,
        **others: Any,
    ) -> None:
        server_keys = _drop_empty(headers=parse_headers(headers), env=_parse_env(env), transport=transport)
        config = _build_config(path, url, click.get_current_context().meta.get(_TRAILING_COMMAND), server_keys)
        overrides = click.get_current_context().meta[_OVERRIDES] = _drop_empty(protocol=protocol, timeout_s=timeout)
        servers = {name: server.with_overrides(overrides) for name, server in config.servers.items()}
        callback(config=structs.replace(config, servers=servers), **others)

    decorated: Callback = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def server_overrides() -> dict[str, Any]:
    """Return the keys that `with_config` has set for every server."""
    return dict(click.get_current_context().meta[_OVERRIDES])


def needs_no_server(ctx: click.Context, _: click.Parameter, value: Any) -> Any:
    """A click callback for an option that, when given, lets its command run in a folder with no configuration."""
    ctx.meta[_NEEDS_NO_SERVER] = bool(value)
    return value


def finds_config(ctx: click.Context, _: click.Parameter, value: bool) -> None:
    """A click callback for an option that, when given, also looks for the file of `-c` in the folders above."""
    ctx.meta[_FINDS_CONFIG] = value


def select_servers(config: Config, names: Sequence[str]) -> list[str]:
    """Return the names after checking that those servers exist, or the names of all servers if none is given."""
    for name in names:
        config.server(name)
    if not names:
        for name, reason in config.skipped.items():
            click.echo(f'note: skipped "{one_line(name)}": {one_line(reason)}', err=True)
        if not config.servers:
            raise UsageError('the configuration has no server to use. Add one under "servers".')
    return list(dict.fromkeys(names or config.servers))


def select_server(config: Config, name: str | None) -> str:
    """Return the name of one server. The name may be left out if the configuration has only one."""
    select_servers(config, [name] if name else [])  # Refuses an unknown name, and notes skipped servers.
    return config.name_one_server(name)


def _build_config(path: Path | None, url: str | None, command: list[str] | None, server_keys: dict[str, Any]) -> Config:
    if command == []:
        raise UsageError("there is no command after `--`.")
    if url is None and command is None:
        if server_keys:
            raise UsageError(
                "--header, --env and --transport go with --url or -- COMMAND. In a file, set them as the server's keys."
            )
        may_be_empty = click.get_current_context().meta.get(_NEEDS_NO_SERVER, False)
        if path and click.get_current_context().meta.get(_FINDS_CONFIG):
            path = find_in_repository(path)
        return configuration.load_or_find(path, may_be_empty=may_be_empty)
    if path:
        raise UsageError("name either a file with -c, or one server with --url or -- COMMAND.")
    return configuration.single_server_config(command, url, **server_keys)


def _drop_empty(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def parse_headers(lines: Sequence[str]) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise UsageError("--header takes 'NAME: VALUE'.")
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _parse_env(settings: Sequence[str]) -> dict[str, str]:
    pairs = (setting.partition("=") for setting in settings)
    return {name: value if equals else f"${{{name}}}" for name, equals, value in pairs}
