from functools import partial
from typing import TYPE_CHECKING

import click

from toolvet.cli import run_async
from toolvet.cli.browser import show_login_url
from toolvet.cli.options import ServerCommand, select_server, with_config
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config, resolve
from toolvet.core.text import one_line

if TYPE_CHECKING:
    from toolvet.servers.transport.oauth.grant import OAuthGrant


@click.command(cls=ServerCommand)
@click.argument("server", required=False)
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="Ask for this scope too.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--forget", is_flag=True, help="Delete the stored login instead.")
@json_option
@with_config
def command(
    config: Config, server: str | None, scopes: tuple[str, ...], no_browser: bool, forget: bool, as_json: bool
) -> None:
    """Log in to an HTTP server through the browser.

    Every later command uses the token, and refreshes it. For CI, prefer client credentials.

    \b
    Examples:
      toolvet login tracker
      toolvet login tracker --scope issues:write
      toolvet login --url https://mcp.example.com/mcp
    """
    from toolvet.servers.client.login import log_out, require_login_auth

    name = select_server(config, server)
    target = resolve(config, name)
    if forget:
        forgotten = run_async(log_out(target))
        document: dict[str, object] = {"forgotten": forgotten}
        message = f'Forgot the login for "{name}".' if forgotten else f'There is no login for "{name}".'
    else:
        require_login_auth(target)
        grant = run_async(_log_in(config, name, scopes, in_browser=not no_browser))
        issuer, refreshable = grant.authority.issuer, grant.refresh_token is not None
        document = {"issuer": issuer, "scopes": grant.scopes, "refreshable": refreshable}
        refresh_note = (
            "toolvet will refresh the token."
            if refreshable
            else "It gave no refresh token, so log in again when the token expires."
        )
        message = f'Logged in to "{name}" at {one_line(issuer)}. {refresh_note}'
    if as_json:
        print_json({"format": 1, "command": "login", "server": name, **document})
    else:
        click.echo(message)


async def _log_in(config: Config, name: str, scopes: tuple[str, ...], *, in_browser: bool) -> "OAuthGrant":
    from toolvet.servers.client.login import log_in
    from toolvet.servers.opening import Purpose, open_server

    async with open_server(config, name, Purpose.INSPECT) as server, server.start() as running:
        return await log_in(
            server.target, partial(show_login_url, in_browser=in_browser), scopes, running.sandbox or server.launcher
        )
