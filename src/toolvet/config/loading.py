"""Load a configuration from a named file, from a folder, or from the command line.

Parsers are imported only where a file is read, so that `toolvet tools -- COMMAND` starts without them.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from toolvet.config.mcp_remote import with_remote_servers
from toolvet.config.model import Config
from toolvet.config.scenario import Scenario
from toolvet.config.server import ServerConfig
from toolvet.config.source import MAX_HOST_FILE_BYTES, absolute_path, display_path, read_source
from toolvet.config.variables import escape_variables
from toolvet.core.errors import UsageError

T = TypeVar("T")

FILE_NAMES = ("toolvet.yaml", "toolvet.yml")


def load(path: Path | str) -> Config:
    """Read a `toolvet.yaml`, or a host's own file."""
    path = absolute_path(Path(path))
    if _is_toolvet_format(path):
        from toolvet.config.config_file import read_config

        return read_config(path)
    from toolvet.config.hosts import reader

    folder = reader.project_folder(path)
    imported = reader.read_servers([path], folder, Path.cwd())
    if not imported.servers and not imported.skipped:
        raise UsageError(
            f"{display_path(path)} lists no servers under mcpServers, servers, mcp, context_servers or mcp_servers."
        )
    sources = (path, *imported.originals)
    return Config(
        path=path,
        sources=sources,
        folder=folder,
        servers=with_remote_servers(imported.servers),
        skipped=imported.skipped,
    )


def _is_toolvet_format(path: Path) -> bool:
    """Return whether the file is in toolvet's format rather than a host's.

    toolvet's format may be saved as JSON. VS Code's file has `servers` too, but no `version`. Reading toolvet's file as
    VS Code's would silently drop its probes.
    """
    if path.suffix.lower() not in (".json", ".jsonc", ".code-workspace"):
        return path.suffix.lower() != ".toml"
    from toolvet.config.hosts import syntax

    document = syntax.parse(path, read_source(path, MAX_HOST_FILE_BYTES))
    return type(document.get("version")) is int and "servers" in document


def load_or_find(path: Path | str | None, *, may_be_empty: bool = False) -> Config:
    """Load the named file or, if none is named, what `find` finds in the current folder."""
    return load(path) if path else find(Path.cwd(), may_be_empty=may_be_empty)


def find_in_repository(path: Path) -> Path:
    """Look for a relative path from the current folder, and then from each above it up to the repository's top."""
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return next((folder / path for folder in folders[: top + 1] if os.path.lexists(folder / path)), path)


def load_if_present(path: Path | None) -> Config:
    """Load the named file or the current folder's `toolvet.yaml`. With neither, the configuration is empty."""
    path = path or own_file_in(Path.cwd())
    return load(path) if path else Config(folder=Path.cwd(), servers={})


def own_file_in(folder: Path) -> Path | None:
    """Return the folder's `toolvet.yaml` or `toolvet.yml`. A broken link counts, so that it gets reported."""
    return next((folder / name for name in FILE_NAMES if os.path.lexists(folder / name)), None)


def find(folder: Path | str, *, may_be_empty: bool = False) -> Config:
    """Load the folder's `toolvet.yaml`, or if there is none, the servers in the hosts' files of that folder."""
    folder = absolute_path(Path(folder))
    if path := own_file_in(folder):
        return load(path)
    from toolvet.config.hosts import reader

    paths = reader.project_files(folder)
    imported = reader.read_servers(paths, folder, folder)
    if not imported.servers and not imported.skipped:
        if may_be_empty:
            return Config(folder=folder, servers={})
        raise UsageError(
            f"found no toolvet.yaml in {folder}, and no host's file there that lists a server.\n"
            "Name a file with -c FILE, or a server with --url URL or -- COMMAND. `toolvet init` writes a toolvet.yaml."
        )
    return Config(
        path=paths[0],
        sources=(*paths, *imported.originals),
        folder=folder,
        servers=with_remote_servers(imported.servers),
        skipped=imported.skipped,
        discovered=True,
    )


def single_server_config(command: Sequence[str] | None = None, url: str | None = None, **keys: Any) -> Config:
    """Build a configuration with one server, called `server`. `keys` are further fields of its `ServerConfig`.

    A shell has already expanded the command, so only `${workspace}` and `${port}` are variables in it.
    """
    words = [
        escape_variables(word).replace("$${workspace}", "${workspace}").replace("$${port}", "${port}")
        for word in command or ()
    ]
    try:
        server = ServerConfig(command=words[0] if words else None, args=tuple(words[1:]), url=url, **keys).normalize()
    except ValueError as error:
        raise UsageError(f"the server on the command line: {error}.") from None
    return Config(folder=Path.cwd(), servers=with_remote_servers({"server": server}))


def load_scenarios(path: Path | str, config: Config) -> tuple[Scenario, ...]:
    """Read a file of scenarios that the configuration does not name."""
    from toolvet.config.config_file import read_scenarios

    return read_scenarios(Path(path), config.folder)


def read_yaml(path: Path | str, expected: type[T]) -> T:
    """Read another YAML file of the user's into a type, with the same error messages as for `toolvet.yaml`."""
    from toolvet.config.binding import YamlBinder
    from toolvet.config.yaml_tree import parse_yaml

    path = absolute_path(Path(path))
    value: T = YamlBinder(path, path.parent).bind(parse_yaml(path), expected)
    return value
