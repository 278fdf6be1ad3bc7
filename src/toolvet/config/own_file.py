"""Read `toolvet.yaml`, with the hosts' files that it imports and the scenario files that it names."""

from collections.abc import Iterator
from glob import glob
from pathlib import Path

from msgspec import field

from toolvet.config.binding import Binder
from toolvet.config.document import Node, parse
from toolvet.config.hosts import reading
from toolvet.config.model import Config, Settings
from toolvet.config.scenario import Scenario
from toolvet.config.server import Server, check_name
from toolvet.config.source import absolute, mistake
from toolvet.config.variables import home_expanded
from toolvet.text import did_you_mean, one_line

VERSION = 1


class OwnFile(Settings, kw_only=True):
    """The content of `toolvet.yaml` as written, before its imports and scenario files are read."""

    version: str = str(VERSION)
    imports: tuple[str, ...] = field(default=(), name="import")
    """Hosts' files whose servers are used too. An entry under `servers` adds to an imported server of its name."""
    servers: dict[str, Server] = {}
    scenarios: tuple[Scenario | str, ...] = ()


def read_config(path: Path) -> Config:
    root, folder = parse(path), path.parent
    if root.value is None:
        raise mistake(path, 1, "the file is empty. `toolvet init` writes one to start from")
    _check_version(path, root)
    written: OwnFile = Binder(path, folder).bind(root, OwnFile)
    imports = [_existing(path, node) for node in _items(root, "import")]
    listing = reading.read(imports, folder, folder)
    return Config(
        path=path,
        sources=tuple(imports),
        folder=folder,
        servers=listing.servers | dict(_servers(path, root, written, listing)),
        skipped={name: reason for name, reason in listing.skipped.items() if name not in written.servers},
        scenarios=tuple(_scenarios(path, root, written)),
        **{key: getattr(written, key) for key in Settings.__struct_fields__},
    )


def read_scenarios(path: Path, folder: Path) -> tuple[Scenario, ...]:
    """Read a file that holds one scenario or a list of them. Each scenario's `origin` is relative to `folder`."""
    path = absolute(path)
    root = parse(path)
    _check_version(path, root)
    if isinstance(root.value, dict):
        root.value.pop("version", None)
    nodes = root.value if isinstance(root.value, list) else [root]
    return tuple(Binder(path, folder).bind(node, Scenario) for node in nodes)


def _check_version(path: Path, root: Node) -> None:
    """Refuse an unsupported version. This runs first, or a newer file would be reported for its unknown keys."""
    version = root.member("version")
    if version is None or version.text == str(VERSION):
        return
    if type(version.value) in (int, float) and version.value > VERSION:
        raise mistake(path, version.line, f"version {version.text} is newer than this toolvet reads. Upgrade toolvet")
    raise mistake(path, version.line, f'"version" must be {VERSION}')


def _servers(path: Path, root: Node, written: OwnFile, imported: reading.Listing) -> Iterator[tuple[str, Server]]:
    for name, server in written.servers.items():
        node = root.value["servers"].value[name]
        if name in imported.servers:
            server = imported.servers[name].with_keys({key: getattr(server, key) for key in node.value or ()})
        try:
            check_name(name)
            yield name, _settled(server)
        except ValueError as error:
            advice = ""
            if not (server.command or server.url):
                reason = imported.skipped.get(name)
                advice = f" It is not imported: {reason}." if reason else did_you_mean(name, imported.servers)
            raise mistake(path, node.line, f"servers.{one_line(name)}: {error}.{advice}") from None


def _settled(server: Server) -> Server:
    server = server.settled()
    for name in server.variants:
        try:
            server.variant(name)
        except ValueError as error:
            raise ValueError(f'variant "{one_line(name)}": {error}') from None
    return server


def _scenarios(path: Path, root: Node, written: OwnFile) -> Iterator[Scenario]:
    names = set()
    for node, entry in zip(_items(root, "scenarios"), written.scenarios, strict=True):
        files = _matching(path, node) if isinstance(entry, str) else []
        inline = [] if isinstance(entry, str) else [entry]
        for scenario in inline + [each for file in files for each in read_scenarios(file, path.parent)]:
            if scenario.name in names:
                raise mistake(path, node.line, f'two scenarios are called "{one_line(scenario.name)}"')
            names.add(scenario.name)
            yield scenario


def _items(root: Node, key: str) -> list[Node]:
    return (node.value or []) if (node := root.member(key)) else []


def _matching(path: Path, node: Node) -> list[Path]:
    found = sorted(glob(home_expanded(node.text or ""), root_dir=path.parent, recursive=True))  # noqa: PTH207
    return [path.parent / name for name in found] or [_existing(path, node)]


def _existing(path: Path, node: Node) -> Path:
    named = absolute(path.parent / home_expanded(node.text or ""))
    if not named.is_file():
        raise mistake(path, node.line, f'there is no file "{one_line(node.text or "")}" (paths start at {path.parent})')
    return named
