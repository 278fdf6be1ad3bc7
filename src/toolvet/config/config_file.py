"""Read `toolvet.yaml`, with the hosts' files that it imports and the scenario files that it names."""

from collections.abc import Iterator
from glob import glob
from pathlib import Path

from msgspec import field

from toolvet.config.binding import YamlBinder
from toolvet.config.hosts import reader
from toolvet.config.mcp_remote import with_remote_servers
from toolvet.config.model import CommonSections, Config
from toolvet.config.scenario import Scenario
from toolvet.config.server import ServerConfig, check_server_name
from toolvet.config.source import absolute_path, error_at
from toolvet.config.variables import expand_home
from toolvet.config.yaml_tree import YamlNode, parse_yaml
from toolvet.core.text import did_you_mean, one_line

VERSION = 1


class ConfigFile(CommonSections, kw_only=True):
    """The content of `toolvet.yaml` as written, before its imports and scenario files are read."""

    version: str = str(VERSION)
    imports: tuple[str, ...] = field(default=(), name="import")
    """Hosts' files whose servers are used too. An entry under `servers` adds to an imported server of its name."""
    servers: dict[str, ServerConfig] = {}
    scenarios: tuple[Scenario | str, ...] = ()


def read_config(path: Path, draft: str | None = None) -> Config:
    """Read the file, or a draft of its text that is not saved yet."""
    root, folder = parse_yaml(path, draft), path.parent
    if root.value is None:
        raise error_at(path, 1, "the file is empty. `toolvet init` writes one to start from")
    _check_version(path, root)
    config_file: ConfigFile = YamlBinder(path, folder).bind(root, ConfigFile)
    imports = [_require_file(path, node) for node in _list_items(root, "import")]
    imported = reader.read_servers(imports, folder, folder)
    return Config(
        path=path,
        sources=(*imports, *imported.originals),
        folder=folder,
        servers=with_remote_servers(imported.servers | dict(_merge_servers(path, root, config_file, imported))),
        skipped={name: reason for name, reason in imported.skipped.items() if name not in config_file.servers},
        scenarios=tuple(_collect_scenarios(path, root, config_file)),
        **{key: getattr(config_file, key) for key in CommonSections.__struct_fields__},
    )


def read_scenarios(path: Path, folder: Path) -> tuple[Scenario, ...]:
    """Read a file that holds one scenario or a list of them. Each scenario's `origin` is relative to `folder`."""
    path = absolute_path(path)
    root = parse_yaml(path)
    _check_version(path, root)
    if isinstance(root.value, dict):
        root.value.pop("version", None)
    nodes = root.value if isinstance(root.value, list) else [root]
    return tuple(YamlBinder(path, folder).bind(node, Scenario) for node in nodes)


def _check_version(path: Path, root: YamlNode) -> None:
    """Refuse an unsupported version. This runs first, or a newer file would be reported for its unknown keys."""
    version = root.member("version")
    if version is None or version.text == str(VERSION):
        return
    if type(version.value) in (int, float) and version.value > VERSION:
        raise error_at(path, version.line, f"version {version.text} is newer than this toolvet reads. Upgrade toolvet")
    raise error_at(path, version.line, f'"version" must be {VERSION}')


def _merge_servers(
    path: Path, root: YamlNode, config_file: ConfigFile, imported: reader.HostServers
) -> Iterator[tuple[str, ServerConfig]]:
    for name, server in config_file.servers.items():
        node = root.value["servers"].value[name]
        if name in imported.servers:
            server = imported.servers[name].with_overrides({key: getattr(server, key) for key in node.value or ()})
        try:
            check_server_name(name)
            yield name, _validate_server(server)
        except ValueError as error:
            advice = ""
            if not (server.command or server.url):
                reason = imported.skipped.get(name)
                advice = f" It is not imported: {reason}." if reason else did_you_mean(name, imported.servers)
                if imported.names and not advice:
                    advice = " No imported file lists it. If you have removed it there, remove it here too."
            raise error_at(path, node.line, f"servers.{one_line(name)}: {error}.{advice}") from None


def _validate_server(server: ServerConfig) -> ServerConfig:
    server = server.normalize()
    for name in server.variants:
        try:
            server.variant(name)
        except ValueError as error:
            raise ValueError(f'variant "{one_line(name)}": {error}') from None
    return server


def _collect_scenarios(path: Path, root: YamlNode, config_file: ConfigFile) -> Iterator[Scenario]:
    names = set()
    for node, entry in zip(_list_items(root, "scenarios"), config_file.scenarios, strict=True):
        files = _glob_files(path, node) if isinstance(entry, str) else []
        inline = [] if isinstance(entry, str) else [entry]
        for scenario in inline + [each for file in files for each in read_scenarios(file, path.parent)]:
            if scenario.name in names:
                raise error_at(path, node.line, f'two scenarios are called "{one_line(scenario.name)}"')
            names.add(scenario.name)
            yield scenario


def _list_items(root: YamlNode, key: str) -> list[YamlNode]:
    return (node.value or []) if (node := root.member(key)) else []


def _glob_files(path: Path, node: YamlNode) -> list[Path]:
    found = sorted(glob(expand_home(node.text or ""), root_dir=path.parent, recursive=True))  # noqa: PTH207
    return [path.parent / name for name in found] or [_require_file(path, node)]


def _require_file(path: Path, node: YamlNode) -> Path:
    file = absolute_path(path.parent / expand_home(node.text or ""))
    if not file.is_file():
        raise error_at(
            path, node.line, f'there is no file "{one_line(node.text or "")}" (paths start at {path.parent})'
        )
    return file
