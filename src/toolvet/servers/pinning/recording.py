"""Make the pin of the code that an audit ran."""

import re
from collections.abc import Collection
from pathlib import Path

from toolvet.core.places import DOWNLOADS, path_under_root
from toolvet.servers.pinning.local_code import LocalCode
from toolvet.servers.pinning.model import CodePin
from toolvet.servers.sandbox import SandboxTemplate
from toolvet.servers.sandbox.loaded_code import source_of

_CACHE_FOLDERS = frozenset({"__pycache__", ".cache"})
_NATIVE_SUFFIXES = (".so", ".node")


def pin_code(template: SandboxTemplate) -> CodePin | None:
    """Return the pin of what the template's runs have loaded. None if the server's packages are not known."""
    plan, download = template.plan, template.download
    if plan is None or (download and download.packages is None):
        return None

    def as_audited(file: Path) -> Path:
        copy = path_under_root(template.files.resolve(), file)
        return copy if copy.resolve() == copy and copy.is_file() else file

    code = LocalCode(plan, template.target.folder.absolute(), template.readable, as_audited)
    if image := plan.container and plan.container.image:
        files = code.hash_files(filter(None, map(code.file_name, code.entries)))
        return CodePin(runs=code.runs, image=image.digest, image_source=image.source, files=files)
    opened = {source_of(name) for name in template.opened_code if not name.startswith(f"{DOWNLOADS}/")}
    opened = {file for file in opened if file.is_file() and not _is_cached(file, template)}
    packages = (code.installed_name(file) for file in opened if not file.name.endswith(_NATIVE_SUFFIXES))
    installed = {*filter(None, [*packages, *map(code.installed_name, code.entries)])}
    loose = {file for file in (*opened, *code.entries) if not code.installed_name(file) and code.file_name(file)}
    sources = _without_data(loose, code.entries, template)
    names = {*filter(None, map(code.file_name, [*sources, *(plan.request.manifests if plan.request else ())]))}
    return CodePin(
        runs=code.runs,
        packages=download.packages or {} if download else {},
        installed=code.hash_installed(installed),
        files=code.hash_files({*names, *code.find_shadowing(names, installed)}),
    )


def describe_gaps(pin: CodePin | None) -> list[str]:
    """Return what an approval of this pin would not bind."""
    if pin is None:
        return ["An approval will not bind its code, because its packages are not known. Audit it with --download."]
    unhashed = [name for name, text in pin.packages.items() if "unhashed" in text and not text.startswith("folder")]
    return [f"Its registry gave no hash for {', '.join(unhashed[:5])}, so only the version is pinned."] * bool(unhashed)


def _is_cached(file: Path, template: SandboxTemplate) -> bool:
    """Say whether a file lies in a cache. A folder that holds the server's whole code is none, whatever its name."""
    assert template.plan
    runtime = template.plan.runtime
    roots = [
        root
        for root in (*runtime.sources, *runtime.installed, template.workspace, *template.readable)
        if file.is_relative_to(root)
    ]
    return not _CACHE_FOLDERS.isdisjoint(file.parts[max((len(root.parts) for root in roots), default=0) :])


def _without_data(opened: set[Path], entries: Collection[Path], template: SandboxTemplate) -> set[Path]:
    """Leave out the source files that the server only read as its data, as a server for files or for git does.

    Among its data, a file is code if Python imported it, if it lies in a script's own folder, or if code names it.
    """
    imported = {source_of(name) for name in template.opened_code if name.endswith(".pyc")}
    data_folders = (template.workspace, *template.data_paths)
    own_folders = [
        entry.parent for entry in entries if not any(each.is_relative_to(entry.parent) for each in data_folders)
    ]
    code = {
        file
        for file in opened
        if file in entries
        or file in imported
        or template.zone(str(file)) not in ("workspace", "granted")
        or any(map(file.is_relative_to, own_folders))
    }
    unread = set(code)
    while unread and opened - code:
        text = unread.pop().read_text(errors="replace")
        named = {file for file in opened - code if _is_named(file, text)}
        code |= named
        unread |= named
    return code


def _is_named(file: Path, text: str) -> bool:
    """Say whether source code names a file: in full, or as JavaScript's imports do, with no suffix."""
    if file.name in text or file.suffix == ".py":
        return file.name in text
    stem = file.parent.name if file.stem == "index" else file.stem
    return re.search(rf"/{re.escape(stem)}(/|/index)?(\.\w+)?[\"'`]", text) is not None
