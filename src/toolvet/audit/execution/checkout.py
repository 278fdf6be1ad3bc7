"""Find the files that a git checkout replaced. Their old content is still in the repository, so nothing was lost."""

import hashlib
import struct
from collections.abc import Iterable
from contextlib import suppress

from toolvet.audit.execution.content import FileReader, read_git_index
from toolvet.core.trace.sensor_events import FileChanged, SensorEvent

_HEAD = ".git/HEAD"


def files_kept_by_git(events: Iterable[SensorEvent], read_before: FileReader) -> tuple[str, ...]:
    """Return the changed files that git held unchanged, in each repository whose HEAD moved.

    A file that was untracked, or had changes that were not staged, is not among them.
    """
    changes = [event for event in events if isinstance(event, FileChanged)]
    roots = [each.path.removesuffix(_HEAD) for each in changes if each.path.endswith(f"/{_HEAD}") and each.new_size]
    kept: list[str] = []
    for root in roots:
        with suppress(struct.error, ValueError):
            entries = (entry.split(" ", 2) for entry in read_git_index(read_before(f"{root}.git/index") or b""))
            blobs = {root + name: blob for _, blob, name in entries}
            kept += [
                each.path for each in changes if each.path in blobs and _is_blob(each, blobs[each.path], read_before)
            ]
    return tuple(kept)


def _is_blob(change: FileChanged, blob: str, read_before: FileReader) -> bool:
    if (content := read_before(change.path)) is None:  # A link, or a file too large to compare.
        return True
    forms = (content, content.replace(b"\r\n", b"\n"))
    return any(hashlib.sha1(b"blob %d\0%b" % (len(form), form)).hexdigest() == blob for form in forms)
