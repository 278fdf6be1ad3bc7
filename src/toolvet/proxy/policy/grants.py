"""Work out what an approval grants a confined server: what its audit saw, and what the user has named besides."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec import structs

from toolvet.audit.dossier import Dossier
from toolvet.config import Config
from toolvet.config.sandbox import SandboxSettings, require_grantable
from toolvet.config.variables import expand, expand_home
from toolvet.core.errors import UsageError
from toolvet.core.places import absolute
from toolvet.core.text import one_line
from toolvet.proxy.policy.operation_grants import granted_requests
from toolvet.servers.needs import ResourceNeeds


def granted_access(config: Config, dossier: Dossier) -> ResourceNeeds:
    """Return the access to grant. Raises `UsageError` if the configuration names a path that cannot be given."""
    needs, settings = dossier.needs, config.server(dossier.server).sandbox or SandboxSettings()
    if not dossier.sandboxed:
        return needs
    named_workspace = grantable_paths(config, "workspace", filter(None, [settings.workspace]))
    return structs.replace(
        needs,
        workspace=next(iter(named_workspace), needs.workspace),
        uses_folders=settings.folders != "none" and (needs.uses_folders or bool(named_workspace)),
        read=grantable_paths(config, "read", settings.read),
        writable=grantable_paths(config, "write", settings.write),
        programs=tuple(sorted({*needs.programs, *(_find_program(config, name) for name in settings.programs)})),
        hosts=tuple(sorted({*needs.hosts, *settings.hosts})),
        requests=granted_requests(dossier, settings),
    )


def grantable_paths(config: Config, key: str, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(str(require_grantable(_expand_path(config, name), f"sandbox.{key}")) for name in names)


def _find_program(config: Config, name: str) -> str:
    if (found := shutil.which(_expand_path(config, name) if "/" in name else name)) is None:
        raise UsageError(f'sandbox.programs names "{one_line(name)}", and there is no such program.')
    return str(Path(found).absolute())


def _expand_path(config: Config, name: str) -> Path:
    return absolute(expand_home(expand(name, config.variables())), config.folder)
