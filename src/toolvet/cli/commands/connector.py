from pathlib import Path

import click
from msgspec import structs

from toolvet.cli.options import config_option, select_servers
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config, ServerConfig, load_or_find
from toolvet.config.hosts.supported import HOSTS
from toolvet.core.errors import UsageError
from toolvet.core.text import visible


@click.command()
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option(
    "--host",
    type=click.Choice([*HOSTS, "all"]),
    help="Default: claude-code, or every host that lists the server if files are edited.",
)
@click.option("--url", metavar="URL", help="Point at a proxy that already listens there.")
@click.option("--identity", metavar="NAME", help="The identity under which this host's calls are judged.")
@click.option("--write", is_flag=True, help="Edit the hosts' files in place, with entries that can be committed.")
@click.option("--undo", is_flag=True, help="Put back the entries that --write replaced.")
@config_option
@json_option
def command(
    servers: tuple[str, ...],
    host: str | None,
    url: str | None,
    identity: str | None,
    write: bool,
    undo: bool,
    path: Path | None,
    as_json: bool,
) -> None:
    """Print or write the entry that makes a host talk to the proxy, and not to the server.

    \b
    Examples:
      toolvet connector --write
      toolvet connector cases --host cursor
      toolvet connector --host vscode --url http://127.0.0.1:8000
    """
    from toolvet.proxy.policy.connectors import build_connector, connector_warnings

    # Whoever only uses a gateway has no configuration, and an entry for it needs nothing but the server's name.
    config = load_or_find(path, may_be_empty=bool(url and servers and not write))
    is_elsewhere = config.path is None
    if is_elsewhere:
        config = structs.replace(config, servers=dict.fromkeys(servers, ServerConfig(url=url)))
    if undo and (write or url or identity):
        raise UsageError("--undo takes neither --write, --url nor --identity.")
    if write or undo:
        return _edit_files(config, servers, host, url, identity, undo, as_json)
    names = select_servers(config, servers)
    hosts = [each for each in HOSTS if HOSTS[each].url_key or not url] if host == "all" else [host or "claude-code"]
    connectors = [build_connector(config, each, names, url=url, identity=identity) for each in hosts]
    if as_json:
        print_json({"format": 1, "connectors": [each._asdict() for each in connectors]})
    for each in [] if as_json else connectors:
        # On stderr, so that the entry alone can be sent to a file.
        click.secho(f"{each.title}: {each.file}", err=True, bold=True)
        click.echo(each.text.rstrip())
    notes = dict.fromkeys(note for each in connectors for note in each.notes)
    for note in (*notes, *(() if is_elsewhere else connector_warnings(config, names))):
        click.echo(f"note: {visible(note)}", err=True)
    return None


def _edit_files(
    config: Config,
    servers: tuple[str, ...],
    host: str | None,
    url: str | None,
    identity: str | None,
    undo: bool,
    as_json: bool,
) -> None:
    from toolvet.proxy.policy.connector_files import ConnectorEdit
    from toolvet.proxy.policy.connectors import connector_warnings

    edit = ConnectorEdit(config, HOSTS[host] if host and host != "all" else None)
    if undo:
        edit.undo(servers)
    else:
        edit.write(names := select_servers(config, servers), url=url, identity=identity)
        edit.notes += connector_warnings(config, names, is_pasted=False)
    notes = list(dict.fromkeys(edit.notes))
    if as_json:
        return print_json({"format": 1, "files": [each._asdict() for each in edit.files], "notes": notes})
    for each in edit.files:
        done = "restored" if undo else "connected" if each.changed else "already connected"
        kept = "" if undo else f" The originals are in {each.originals}."
        click.echo(visible(f"{each.file}: {done} {', '.join(each.servers)}.{kept}"))
    if not edit.files:
        click.echo("No file was changed." if not undo else "There is no connector to undo.")
    for note in notes:
        click.echo(f"note: {visible(note)}", err=True)
    return None
