"""Write a confined server's access so that it means the same on every machine, and read it back for this one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from toolvet.config import Config
from toolvet.config.sandbox import SandboxSettings
from toolvet.config.variables import escape_variables, expand, expand_home
from toolvet.core import places
from toolvet.core.errors import UsageError
from toolvet.proxy.policy.grants import grantable_paths
from toolvet.servers.needs import ResourceNeeds
from toolvet.servers.pinning.model import CodePin

_SANDBOX_HOME = "sandbox_home"


def to_portable(config: Config, server: str, needs: ResourceNeeds, code: CodePin | None) -> ResourceNeeds:
    """Name the folders as the entry does, a program by its name, and any other path from a folder that all have."""
    if config.server(server).command is None:
        return needs
    settings, folders = config.server(server).sandbox or SandboxSettings(), _known_folders(config, server)

    def portable(path: str) -> str | None:
        if Path(path).is_relative_to(places.DOWNLOADS):
            return escape_variables(path)
        name = next((name for name, folder in folders.items() if Path(path).is_relative_to(folder)), None)
        return name and str(Path(f"${{{name}}}", escape_variables(str(Path(path).relative_to(folders[name])))))

    def portable_program(path: str) -> str:
        program = Path(path)
        is_own = program.is_relative_to(config.folder) or program.is_relative_to(places.DOWNLOADS)
        if not is_own and (program.parent.name in ("bin", "sbin") or shutil.which(program.name) == path):
            return escape_variables(program.name)
        return portable(path) or escape_variables(path if places.is_system(program) else program.name)

    needs = structs.replace(
        needs,
        workspace=settings.workspace or (needs.workspace and portable(needs.workspace)),
        read=settings.read,
        writable=settings.write,
        write=(),  # It informs the proposal, and grants nothing.
    )
    if code and code.image:  # Its other paths lie inside the image.
        return needs
    return structs.replace(
        needs,
        own_data=tuple(filter(None, map(portable, needs.own_data))),
        programs=tuple(sorted({*map(portable_program, needs.programs)})),
    )


def from_portable(config: Config, server: str, needs: ResourceNeeds, code: CodePin | None) -> ResourceNeeds:
    """Reverse `to_portable`. Raises `UsageError` if a folder cannot be given on this machine."""
    folders = _known_folders(config, server)
    variables = {name: str(folder) for name, folder in folders.items()}
    workspace = [needs.workspace.replace("${home}", "${HOME}")] if needs.workspace else []
    programs = [*needs.programs, *(config.server(server).sandbox or SandboxSettings()).programs]
    needs = structs.replace(
        needs,
        workspace=next(iter(grantable_paths(config, "workspace", workspace)), None),
        read=grantable_paths(config, "read", needs.read),
        writable=grantable_paths(config, "write", needs.writable),
    )
    if code and code.image:
        return needs
    return structs.replace(
        needs,
        own_data=tuple(expand(path, variables) for path in needs.own_data),
        programs=tuple(
            sorted({found for name in programs for found in _find_program(expand(name, variables), config, folders)})
        ),
    )


def _known_folders(config: Config, server: str) -> dict[str, Path]:
    """Return the folders from which a path can be named, by variable, in the order of preference."""
    entry, beside = config.server(server), {}
    for position, word in enumerate([entry.command or "", *entry.args]):
        with suppress(UsageError):
            path = places.absolute(expand_home(text := expand(word, config.variables())), config.folder)
            if "/" in text and not places.contains_shared_folder(path.parent) and not places.is_system(path):
                beside[f"beside_word_{position}"] = path.parent
    return {"project": config.folder, **beside, _SANDBOX_HOME: places.HOME, "home": Path.home()}


def _find_program(name: str, config: Config, folders: dict[str, Path]) -> Iterator[str]:
    """Yield where a server may find a program: on the user's PATH, in the system, or beside its own command."""
    if "/" in name:
        yield str(places.absolute(expand_home(name), config.folder))
        return
    users_path = [folder for folder in os.get_exec_path() if Path(folder).is_absolute()]
    for searched in (users_path, places.SYSTEM_PROGRAMS, [*filter(None, [folders.get("beside_word_0")])]):
        if found := shutil.which(name, path=os.pathsep.join(map(str, searched))):
            yield found
