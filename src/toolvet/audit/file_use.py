"""Work out from an audit where a server keeps its own data, and whether it needs any of the user's folders."""

import os
from pathlib import Path

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.evidence.history import Window
from toolvet.audit.evidence.path_names import database_of
from toolvet.core.places import DOWNLOADS, absolute, own_data_root, path_under_root
from toolvet.core.trace.sensor_events import FileAccessed, FileChanged
from toolvet.servers.sandbox import SandboxTemplate
from toolvet.servers.sandbox.own_code import is_code_file, package_of

_MAX_OWN_FILES = 200
# Interpreters and package managers look for these in the working folder, whatever the server does.
_LAUNCHER_LOOKUPS = ("package.json", "node_modules", ".npmrc", "pyproject.toml", "uv.toml", "pyvenv.cfg", "<string>")


def own_data(template: SandboxTemplate, attribution: Attribution) -> tuple[str, ...]:
    """Return the files that the server left changed in its home or beside its code."""
    changed = {
        database_of(event.path)
        for window in attribution.history.windows
        for event in window.events_of(FileChanged)
        if _is_own_data(Path(event.path), template)
    }
    return tuple(sorted(sorted(changed, key=len)[:_MAX_OWN_FILES]))


def uses_folders(template: SandboxTemplate, attribution: Attribution) -> bool:
    """Say whether the server may need its workspace. It does not if all of its tools ran, and it touched no file."""
    settings, history = template.settings, attribution.history
    if settings.workspace or settings.write or template.data_paths:
        return True
    if not history.tools or not all(attribution.exercised(tool) for tool in history.tools):
        return True
    actions = [(window, action) for window, found in attribution.actions.items() for action in found]
    return (
        any(window.sensor_failures() or _touches_files(window, template) for window in history.windows)
        or any(window.is_call and action.effect is Effect.SPAWN for window, action in actions)
        or any(_is_project_data(Path(path), template) for path in template.code_folder_reads)
    )


def _is_own_data(path: Path, template: SandboxTemplate) -> bool:
    """Say whether a changed path is the server's own, and not another program's, such as the cache of `npx`."""
    if (zone := template.zone(str(path))) == "home":
        return own_data_root(path) is not None
    return zone == "runtime" and not (path.is_relative_to(DOWNLOADS) and package_of(path) is None)


def _touches_files(window: Window, template: SandboxTemplate) -> bool:
    for event in window.events_of(FileAccessed):
        is_lookup = (
            event.action == "list" or Path(event.path).name in _LAUNCHER_LOOKUPS or is_code_file(Path(event.path))
        )
        if event.zone == "workspace" and (window.is_call or not is_lookup):
            return True
        if event.action not in ("read", "list") and Path(event.path).is_relative_to(template.target.folder):
            return True
    # No sensor sees a tool that only asks whether a file exists, or how large it is.
    named = (absolute(text, template.workspace) for text in window.argument_strings if text.strip())
    return any(path.is_relative_to(template.workspace) and _exists(path, template) for path in named)


def _exists(path: Path, template: SandboxTemplate) -> bool:
    return os.path.lexists(path_under_root(template.files, path))


def _is_project_data(path: Path, template: SandboxTemplate) -> bool:
    """Say whether a file that was read beside the server's code is one of the project's other files."""
    is_installed = not {"node_modules", "site-packages", "pyvenv.cfg"}.isdisjoint(path.parts)
    return path.is_relative_to(template.target.folder) and not (is_installed or is_code_file(path))
