"""Find on this machine the source files that a sandboxed server has loaded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from toolvet.core.places import path_under_root
from toolvet.servers.sandbox.mounts import Mount

_COMPILED_PYTHON = re.compile(r"__pycache__/([^/.]+)[^/]*\.pyc$")


def source_of(opened: str) -> Path:
    """Return the source file for a file in Python's cache, and any other file as it is."""
    return Path(_COMPILED_PYTHON.sub(r"\1.py", opened))


def locate_code(opened: Iterable[str], initial_files: Path, mounts: Sequence[Mount]) -> Iterator[Path]:
    """Yield the files behind paths of the sandbox.

    Each lies among the sandbox's initial files or in a read-only mount, so the server cannot have changed it, and
    cannot lead toolvet to a file that the sandbox does not show.
    """
    roots = [mount.path for mount in mounts if mount.kind == "read" and mount.source == mount.path]
    prefixes = tuple(f"{root}/" for root in roots)
    for name in opened:
        path = source_of(name)
        if name.startswith(prefixes):
            if not path.is_symlink() and path.is_file():
                yield path
        elif (copy := path_under_root(initial_files, path)).is_file() and copy.resolve().is_relative_to(
            initial_files.resolve()
        ):
            yield copy
