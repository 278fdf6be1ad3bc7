"""Send the user to a login page."""

import sys
from subprocess import DEVNULL, Popen

import click


async def show_login_url(address: str, *, in_browser: bool) -> None:
    click.echo(f"Open this address to log in. Waiting up to 5 minutes.\n\n  {address}\n", err=True)
    if in_browser:
        # The browser is detached, because it may keep running and may print, which must not disturb this command.
        browser_command = [sys.executable, "-I", "-m", "webbrowser", address]
        Popen(browser_command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
