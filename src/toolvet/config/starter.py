"""Write a project's first `toolvet.yaml`.

The file imports the hosts' files and copies nothing from them, so it holds none of their secrets and does not go out of
date when they change.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from toolvet.config import secrets
from toolvet.config.hosts import reading
from toolvet.config.loading import FILE_NAMES, load
from toolvet.config.model import Config
from toolvet.config.own_file import VERSION
from toolvet.config.server import Server
from toolvet.config.source import absolute, shown_path
from toolvet.errors import UsageError

_PROBES = [
    "# The only calls that lock and check make. The shape of each reply is locked.",
    "probes:",
    "  # - {tool: search, arguments: {query: tea}}",
]
_EXAMPLES = [
    "# local:",
    "#   command: python",
    "#   args: [server.py]",
    "# remote:",
    "#   url: https://mcp.example.com/mcp",
    '#   auth: {bearer: "${REMOTE_TOKEN}"}',
]


def hosts_files(folder: Path, *, with_users: bool = False) -> list[Path]:
    """Return the project's hosts' files that list a server, and the user's own if asked or if there are none."""
    found = _listing_servers(reading.project_files(folder), folder)
    if with_users or not found:
        found += _listing_servers(reading.user_files(), folder)
    return list(dict.fromkeys(found))


def write_starter(folder: Path, imports: Sequence[Path], server: Server | None = None) -> Config:
    """Write and load a new `toolvet.yaml`, never overwriting one. A given `server` is added under that name."""
    require_absent(folder)
    imports = [absolute(path) for path in imports]
    listing = reading.read(imports, folder, folder)
    entries = {name: list[str]() for name in listing.servers} | ({"server": list(_keys(server))} if server else {})
    lines = [f"version: {VERSION}"]
    if imports:
        lines += ["import:", *_indented(f"- {_scalar(_portable(path, folder))}" for path in imports)]
    lines += ["servers:", *_indented(_servers(entries) if entries else _EXAMPLES)]
    path = folder / FILE_NAMES[0]
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {shown_path(path)}: {error.strerror}.") from None
    return load(path)


def require_absent(folder: Path) -> None:
    """Raise `UsageError` if the folder already has a `toolvet.yaml` or a `toolvet.yml`."""
    for path in (folder / name for name in FILE_NAMES):
        if os.path.lexists(path):
            raise UsageError(f"{shown_path(path)} exists already, and was left as it is. Edit it, or move it away.")


def _listing_servers(paths: Iterable[Path], folder: Path) -> list[Path]:
    return [path for path in paths if reading.read([path], folder, folder).servers]


def _servers(entries: dict[str, list[str]]) -> Iterator[str]:
    for number, (name, keys) in enumerate(entries.items()):
        yield f"{_scalar(name)}:"
        yield from _indented([*keys, *(["probes:"] if number else _PROBES)])


def _keys(server: Server) -> Iterator[str]:
    if any(secrets.of_arguments([server.command or "", *server.args, server.url or ""])):
        raise UsageError("the server's command or URL holds a secret. Write '${NAME}' in its place, in single quotes.")
    if server.command:
        yield f"command: {_scalar(server.command)}"
        yield f"args: [{', '.join(map(_scalar, server.args))}]"
    if server.url:
        yield f"url: {_scalar(server.url)}"


def _portable(path: Path, folder: Path) -> str:
    if not path.is_relative_to(folder) and path.is_relative_to(Path.home()):
        return f"~/{path.relative_to(Path.home())}"
    return os.path.relpath(path, folder)


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_./][\w./@-]*", text) and text.lower() not in ("null", "true", "false")
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
