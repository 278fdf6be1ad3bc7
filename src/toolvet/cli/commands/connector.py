from pathlib import Path

import click

from toolvet.cli.options import config_option, select_servers
from toolvet.cli.output import json_option, print_json
from toolvet.config import load_or_find
from toolvet.config.hosts.supported import HOSTS
from toolvet.core.text import visible


@click.command()
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option("--host", type=click.Choice([*HOSTS, "all"]), default="claude-code", help="Default: claude-code.")
@click.option("--url", metavar="URL", help="Point at a proxy that already listens there.")
@click.option("--identity", metavar="NAME", help="The identity under which this host's calls are judged.")
@config_option
@json_option
def command(
    servers: tuple[str, ...], host: str, url: str | None, identity: str | None, path: Path | None, as_json: bool
) -> None:
    """Print the entry that makes a host talk to the proxy, and not to the server.

    \b
    Examples:
      toolvet connector cases --host cursor
      toolvet connector --host vscode --url http://127.0.0.1:8000
    """
    from toolvet.proxy.policy.connectors import build_connector, connector_warnings

    config = load_or_find(path)
    names = select_servers(config, servers)
    hosts = [each for each in HOSTS if HOSTS[each].url_key or not url] if host == "all" else [host]
    connectors = [build_connector(config, each, names, url=url, identity=identity) for each in hosts]
    if as_json:
        print_json({"format": 1, "connectors": [each._asdict() for each in connectors]})
    for each in [] if as_json else connectors:
        # On stderr, so that the entry alone can be sent to a file.
        click.secho(f"{each.title}: {each.file}", err=True, bold=True)
        click.echo(each.text.rstrip())
    notes = dict.fromkeys(note for each in connectors for note in each.notes)
    for note in (*notes, *connector_warnings(config, names)):
        click.echo(f"note: {visible(note)}", err=True)
