"""Write a project's first `toolvet.yaml`.

The file imports the hosts' files and copies nothing from them, so it holds none of their secrets and does not go out of
date when they change.
"""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from toolvet.config import secrets
from toolvet.config.config_file import VERSION
from toolvet.config.hosts import reader
from toolvet.config.loading import FILE_NAMES, load, own_file_in
from toolvet.config.model import Config
from toolvet.config.server import ServerConfig
from toolvet.config.source import absolute_path, display_path
from toolvet.config.yaml_render import flow_text, indented, scalar_text
from toolvet.core.errors import UsageError

_PROBES_TEMPLATE = [
    "# The only calls that lock and check make. The shape of each reply is locked.",
    "probes:",
    "  # - {tool: search, arguments: {query: tea}}",
]
_EXAMPLE_SERVERS = [
    "# local:",
    "#   command: python",
    "#   args: [server.py]",
    "# remote:",
    "#   url: https://mcp.example.com/mcp",
    '#   auth: {bearer: "${REMOTE_TOKEN}"}',
]


def find_host_files(folder: Path, *, include_user_files: bool = False) -> list[Path]:
    """Return the project's hosts' files that list a server, and the user's own if asked or if there are none."""
    found = _files_with_servers(reader.project_files(folder), folder)
    if include_user_files or not found:
        found += _files_with_servers(reader.user_files(), folder)
    return list(dict.fromkeys(found))


def write_starter(folder: Path, imports: Sequence[Path], server: ServerConfig | None = None) -> Config:
    """Write and load a new `toolvet.yaml`, never overwriting one. A given `server` is added under that name."""
    require_no_config(folder)
    imports = [absolute_path(path) for path in imports]
    imported = reader.read_servers(imports, folder, folder)
    entries = {name: list[str]() for name in imported.servers} | (
        {"server": list(_render_server_keys(server))} if server else {}
    )
    lines = [f"version: {VERSION}"]
    if imports:
        lines += ["import:", *(f"  - {scalar_text(_portable_path(path, folder))}" for path in imports)]
    lines += ["servers:", *indented(_render_servers(entries) if entries else _EXAMPLE_SERVERS, 2)]
    path = folder / FILE_NAMES[0]
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {display_path(path)}: {error.strerror}.") from None
    return load(path)


def require_no_config(folder: Path) -> None:
    """Raise `UsageError` if the folder already has a `toolvet.yaml` or a `toolvet.yml`."""
    if path := own_file_in(folder):
        raise UsageError(f"{display_path(path)} exists already, and was left as it is. Edit it, or move it away.")


def ignore_data_folder(config: Config) -> bool:
    """Add the folder of traces and dossiers to the `.gitignore` beside it. Return False if the file lists it already.

    Raises `OSError` if the file cannot be written. Like git, this does not follow a `.gitignore` that is a link.
    """
    name = config.data_folder.name.encode()
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with os.fdopen(os.open(config.folder / ".gitignore", flags, 0o666), "r+b") as file:
        old = file.read()
        patterns = [line.rstrip() for line in old.removeprefix(codecs.BOM_UTF8).splitlines()]
        if any(re.fullmatch(rb"(/|\*\*/)?" + re.escape(name) + rb"(/\*{0,2})?", each) for each in patterns):
            return False
        line_break = b"\r\n" if b"\r\n" in old else b"\n"
        file.write((line_break if old and not old.endswith(b"\n") else b"") + name + b"/" + line_break)
    return True


def _files_with_servers(paths: Iterable[Path], folder: Path) -> list[Path]:
    return [path for path in paths if reader.read_servers([path], folder, folder).servers]


def _render_servers(entries: dict[str, list[str]]) -> Iterator[str]:
    for number, (name, keys) in enumerate(entries.items()):
        yield f"{scalar_text(name)}:"
        yield from indented([*keys, *(["probes:"] if number else _PROBES_TEMPLATE)], 2)


def _render_server_keys(server: ServerConfig) -> Iterator[str]:
    if any(secrets.find_in_arguments([server.command or "", *server.args, server.url or ""])):
        raise UsageError("the server's command or URL holds a secret. Write '${NAME}' in its place, in single quotes.")
    if server.command:
        yield f"command: {scalar_text(server.command)}"
        yield f"args: {flow_text(list(server.args))}"
    if server.url:
        yield f"url: {scalar_text(server.url)}"


def _portable_path(path: Path, folder: Path) -> str:
    if not path.is_relative_to(folder) and path.is_relative_to(Path.home()):
        return f"~/{path.relative_to(Path.home())}"
    return os.path.relpath(path, folder)
