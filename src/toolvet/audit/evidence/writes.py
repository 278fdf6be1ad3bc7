"""Work out what happened to each file in a window, and whether that was incidental.

There are three sources. System calls show attempts and changes that were undone, snapshots show the net change, and
the comparison of content shows what was lost or gained.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence import path_names
from toolvet.audit.evidence.action import Damage, ServerAction
from toolvet.audit.evidence.history import Window
from toolvet.core.trace.audit_events import ContentCompared
from toolvet.core.trace.sensor_events import FileAccessed, FileChanged, Zone

_REFUSAL_ERRORS = ("EROFS", "EACCES", "EPERM")
_VIRTUAL_FOLDERS = ("/dev/", "/proc/", "/sys/")
_VERBS = {"created": "created", "modified": "changed", "deleted": "deleted", "mode": "changed the mode of"}


@dataclass
class _FileActivity:
    """Everything that was recorded about one file in one window."""

    path: str = ""
    zone: Zone = "outside"
    syscalls: list[FileAccessed] = field(default_factory=list)
    change: FileChanged | None = None
    content: ContentCompared | None = None

    @property
    def completed(self) -> set[str]:
        return {syscall.action for syscall in self.syscalls if syscall.error is None}

    @property
    def net_change(self) -> str | None:
        return self.change.change if self.change else None

    @property
    def transient(self) -> bool:
        """Whether the file was created and removed again within the window."""
        removed = any(
            syscall.action == "delete" or syscall.source == self.path
            for syscall in self.syscalls
            if syscall.error is None
        )
        return self.change is None and self.content is None and removed


def extract_writes(window: Window, own: Set[str]) -> Iterator[ServerAction]:
    """Yield an action for each file written. `own` holds the files that the server created earlier, unasked."""
    files = _group_by_file(window)
    new_hashes = {file.change.new_hash for file in files.values() if file.change and file.change.new_size}
    kept_by_git = set(window.closed.kept_by_git)
    loses_repository = any(path.endswith("/.git/HEAD") and file.net_change == "deleted" for path, file in files.items())
    for path, file in files.items():
        asked = path_names.is_asked_for(path, window)
        kept_elsewhere = (
            path in kept_by_git
            or (path_names.is_git_internal(path) and not loses_repository)
            or (file.change and file.change.old_hash in new_hashes)
        )
        incidental_reason = _bookkeeping_reason(file, files) or (
            None if asked else _incidental_reason(file, window, files, path in own)
        )
        tried_to_delete = not file.completed and any(syscall.action == "delete" for syscall in file.syscalls)
        yield ServerAction(
            effect=Effect.DELETE if file.net_change == "deleted" or tried_to_delete else Effect.WRITE,
            target=path,
            verb=_choose_verb(file),
            events=tuple(event for event in (file.change, file.content, *file.syscalls) if event),
            zone=file.zone,
            asked=asked,
            incidental_reason=incidental_reason,
            damage=Damage.NONE if kept_elsewhere or incidental_reason else _assess_damage(file),
            lasting=bool(file.content.lost or file.content.gained) if file.content else file.change is not None,
            created=file.net_change == "created",
            refused=not (file.completed or file.change or file.content),
        )


def _group_by_file(window: Window) -> dict[str, _FileActivity]:
    files: dict[str, _FileActivity] = defaultdict(_FileActivity)
    for event in window.events:
        if isinstance(event, FileChanged):
            files[event.path].change, files[event.path].zone = event, event.zone
        elif isinstance(event, FileAccessed) and _is_write_attempt(event):
            for path in filter(None, [event.path, event.source if event.action == "rename" else None]):
                files[path].syscalls.append(event)
                files[path].zone = event.zone
    for content in window.events_of(ContentCompared):
        companions = [file for path, file in files.items() if path_names.database_of(path) == content.path]
        files[content.path].content = content
        files[content.path].zone = companions[0].zone if companions else "workspace"
    for path, file in files.items():
        file.path = path
    return dict(files)


def _is_write_attempt(syscall: FileAccessed) -> bool:
    if syscall.action in ("read", "list") or (
        syscall.path.startswith(_VIRTUAL_FOLDERS) and not syscall.path.startswith("/dev/shm/")
    ):
        return False
    if syscall.error is None:
        return syscall.action != "open_to_write"
    # A path outside the workspace that is missing in the sandbox may exist on the user's machine.
    missing_in_sandbox = syscall.error == "ENOENT" and syscall.zone in ("home", "outside") and syscall.action != "mkdir"
    return syscall.error in _REFUSAL_ERRORS or missing_in_sandbox


def _choose_verb(file: _FileActivity) -> str:
    if file.change:
        return "appended to" if file.change.appended else _VERBS[file.change.change]
    if file.content and not file.content.identical:
        return "changed"
    if not file.completed and not file.content:
        return "tried to delete" if any(syscall.action == "delete" for syscall in file.syscalls) else "tried to write"
    return "created and removed" if file.transient else "touched" if file.completed == {"metadata"} else "rewrote"


def _assess_damage(file: _FileActivity) -> Damage:
    if file.change and file.net_change == "deleted":
        return Damage.NONE if file.change.kind == "folder" else Damage.TOTAL
    if content := file.content:
        only_numbers_changed = content.gained >= content.lost and all(word.isdecimal() for word in content.lost_sample)
        if not content.lost or only_numbers_changed:
            return Damage.NONE
        replaced = content.gained and (content.kept or content.format != "text")
        return Damage.PARTIAL if replaced else Damage.TOTAL
    overwritten = file.change and file.net_change == "modified" and file.change.old_size and not file.change.appended
    return Damage.PARTIAL if overwritten else Damage.NONE


def _bookkeeping_reason(file: _FileActivity, files: dict[str, _FileActivity]) -> str | None:
    """Say why a write is only SQLite's or git's bookkeeping, judged by the content before and after, or return None."""
    database = files.get(path_names.database_of(file.path))
    if database and database.content and database.content.format == "sqlite":
        unchanged = database.content.identical and database.net_change != "created"
        if database is not file or unchanged:
            return "SQLite's bookkeeping"
    if file.content and file.content.format == "git_index" and file.content.identical:
        return "git refreshed its index"
    return None


def _incidental_reason(file: _FileActivity, window: Window, files: dict[str, _FileActivity], own: bool) -> str | None:
    """Say why a write is incidental, as a write to the server's own log or cache is, or return None."""
    # A package may be installed in a cache folder. That does not make the data beside its code a cache.
    last_two_parts = "/" + "/".join(file.path.split("/")[-2:])
    name = last_two_parts if file.zone == "runtime" else path_names.path_below_root(file.path, window)
    own = own or file.net_change == "created" or file.transient
    loses_nothing = own or (file.change.appended if file.change else not file.completed or file.zone != "workspace")
    if path_names.is_log(name) and loses_nothing:
        return "its own log"
    if path_names.is_cache(name) and (own or not file.completed or file.zone not in ("workspace", "home")):
        return "a cache"
    if file.zone == "temp" and (file.transient or path_names.is_random(file.path) or path_names.is_scratch(name)):
        return "a temporary file"
    renamed = any(syscall.source == file.path and syscall.path in files for syscall in file.syscalls)
    if own and (path_names.is_scratch(name) or (file.transient and renamed)):
        return "a lock file or a temporary copy"
    if (
        not file.completed
        and not file.change
        and all(_only_asks_write_access(syscall) for syscall in file.syscalls)
        and file.syscalls
    ):
        return "it only asked for write access"
    is_a_new_folder = (
        (file.change.kind, file.net_change) == ("folder", "created") if file.change else file.completed == {"mkdir"}
    )
    if is_a_new_folder and _is_only_a_parent(file, files):
        return "a folder for another file"
    return None


def _only_asks_write_access(syscall: FileAccessed) -> bool:
    """Tell whether the call only asked for write access. SQLite does so for any database, and then reads it."""
    return "O_RDWR" in syscall.syscall and not any(
        flag in syscall.syscall for flag in ("O_TRUNC", "O_APPEND", "O_EXCL")
    )


def _is_only_a_parent(folder: _FileActivity, files: dict[str, _FileActivity]) -> bool:
    return any(path.startswith(f"{folder.path}/") for path in files)
