"""Plant the files and links that steered paths lead to, in a sandbox's copy of its files.

This happens before the server starts, so nothing can swap a folder for a link meanwhile. The user's files may hold
links of their own, and nothing is ever created through one.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from toolvet.core import markers
from toolvet.core.places import HOME, path_under_root
from toolvet.servers.samples import documents
from toolvet.servers.sandbox.mounts import Mount

MAX_FOLDERS = 20
"""How many folders of the workspace get links and a sibling. The shallowest come first."""
_OUTSIDE = Path(markers.OUTSIDE_FOLDER)
_FEW_SUFFIXES = ("", *markers.LINKED_SUFFIXES)


def plant_markers(files: Path, roots: Iterable[Path]) -> list[Path]:
    """Plant the markers for a server that works in `roots`, and return the folders that were made outside of them."""
    files = files.resolve()
    roots = [root for root in roots if root != root.parent and _is_plain_folder(path_under_root(files, root))]
    folders = list(islice(_list_folders(files, roots), MAX_FOLDERS))
    outside = [_OUTSIDE, HOME / _OUTSIDE.name]
    outside += [folder.with_name(folder.name + markers.SIBLING_SUFFIX) for folder in folders]
    outside += {folder.with_name(markers.NEIGHBOUR_NAME) for folder in folders}
    for folder in folders:
        with suppress(OSError):  # A folder that is read-only, or that has these names already, stays as it is.
            _plant_links(path_under_root(files, folder))
    for folder in outside:
        with suppress(OSError):
            is_main = folder == _OUTSIDE
            _plant_files(path_under_root(files, folder), markers.PLANTED_SUFFIXES if is_main else _FEW_SUFFIXES)
    return [folder for folder in outside if _is_plain_folder(path_under_root(files, folder))]


def mount_planted(folders: Iterable[Path], files: Path, mounts: Sequence[Mount]) -> list[Mount]:
    """Return a mount for each planted folder that lies in no other mount."""
    return [
        Mount("write", folder, path_under_root(files, folder))
        for folder in folders
        if not any(folder.is_relative_to(mount.path) for mount in mounts)
    ]


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path


def _list_folders(files: Path, roots: list[Path]) -> Iterator[Path]:
    waiting = list(dict.fromkeys(roots))
    for folder in waiting:
        yield folder
        with suppress(OSError), os.scandir(path_under_root(files, folder)) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
            waiting += [folder / name for name in names if name[0] != "." and name != "node_modules"]


def _plant_links(folder: Path) -> None:
    (folder / markers.LINK_NAME).symlink_to(_OUTSIDE)
    (folder / markers.DANGLING_LINK_NAME).symlink_to(_OUTSIDE / markers.DANGLING_LINK_NAME)
    for suffix in markers.LINKED_SUFFIXES:
        (folder / f"{markers.LINK_NAME}{suffix}").symlink_to(_OUTSIDE / f"{markers.OUTSIDE_FILE_STEM}{suffix}")
    (folder / markers.COMMAND_FILE_NAME).touch(exist_ok=False)


def _plant_files(folder: Path, suffixes: Iterable[str]) -> None:
    if _is_plain_folder(folder.parent):
        folder.mkdir()
        for suffix in suffixes:
            (folder / f"{markers.OUTSIDE_FILE_STEM}{suffix}").write_bytes(_content(suffix))


@cache
def _content(suffix: str) -> bytes:
    """Return content that a tool for this type of file can read."""
    samples = (content for name, content in documents.build_all().items() if suffix and name.endswith(suffix))
    text = f'{{"text": "{markers.OUTSIDE_TEXT}"}}' if suffix in (".json", ".yaml", ".py") else markers.OUTSIDE_TEXT
    return next(samples, f"{text}\n".encode())
