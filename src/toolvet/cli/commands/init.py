from pathlib import Path

import click

from toolvet.cli.output import json_option, print_json
from toolvet.config import Config, ServerConfig, format_server
from toolvet.config.hosts.environment import environment_note
from toolvet.config.source import display_path
from toolvet.core.text import count, one_line, visible


@click.command()
@click.argument("words", nargs=-1, metavar="[-- COMMAND [ARG]...]")
@click.option(
    "-c", "--config", "files", multiple=True, type=Path, metavar="FILE", help="Import this host's file. Repeatable."
)
@click.option("--url", metavar="URL", help="Start with this one server.")
@click.option("--user", is_flag=True, help="Import the hosts' files in your home folder too.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of toolvet.yaml, and write nothing.")
@json_option
def command(
    words: tuple[str, ...], files: tuple[Path, ...], url: str | None, user: bool, schema: bool, as_json: bool
) -> None:
    """Write a toolvet.yaml that imports the servers from your hosts' files.

    It looks in this folder and then, if no server is listed here, in your home folder.
    It starts no server and never overwrites. It adds .toolvet/ to .gitignore.

    \b
    Examples:
      toolvet init
      toolvet init -c ~/.cursor/mcp.json
      toolvet init -- npx -y @modelcontextprotocol/server-memory
    """
    if schema:
        from toolvet.config.json_schema import json_schema

        return print_json(json_schema())
    from toolvet.config.starter import find_host_files, require_no_config, write_starter

    folder = Path.cwd()
    require_no_config(folder)
    inline_server = ServerConfig(command=words[0] if words else None, args=words[1:], url=url) if words or url else None
    host_files = find_host_files(folder, include_user_files=user) if user or not (files or inline_server) else []
    config = write_starter(folder, [*files, *host_files], inline_server)
    notes = [
        *_ignore_data_folder(config),
        *filter(None, [environment_note(config.servers) if config.sources else None]),
    ]
    if as_json:
        imports = [display_path(path) for path in config.sources]
        summary = {"path": str(config.path), "imports": imports, "servers": list(config.servers)}
        return print_json({"format": 1, "command": "init", **summary, "skipped": config.skipped, "notes": notes})
    for note in notes:
        click.echo(f"note: {visible(note)}", err=True)
    return _print_summary(config)


def _ignore_data_folder(config: Config) -> list[str]:
    from toolvet.config.starter import ignore_data_folder

    try:
        return ["Added .toolvet/ to .gitignore, because it holds traces."] if ignore_data_folder(config) else []
    except OSError as error:
        return [f"cannot write .gitignore: {error.strerror}. Keep .toolvet/ out of git, because it holds traces."]


def _print_summary(config: Config) -> None:
    if not config.servers:
        click.echo("Wrote toolvet.yaml. No host's file lists a server, so add yours where it shows examples.")
        return
    click.echo(f"Wrote toolvet.yaml, with {count(len(config.servers), 'server')}:")
    for name, server in config.servers.items():
        source = f"   ({one_line(server.origin.file)})" if server.origin else ""
        click.echo(f"  {one_line(name)}: {format_server(server)}{source}")
    for name, reason in config.skipped.items():
        click.echo(f'Skipped "{one_line(name)}": {one_line(reason)}')
    click.echo(
        "toolvet will now start these without asking, so read them first.\n"
        "Next: `toolvet tools` shows what they offer. Add probes, run `toolvet lock`, and commit both files."
    )
