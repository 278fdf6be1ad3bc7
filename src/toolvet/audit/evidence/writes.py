"""Work out what happened to each file in a window, and whether that was incidental.

There are three sources. System calls show attempts and changes that were undone, snapshots show the net change, and
the comparison of content shows what was lost or gained.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from toolvet.audit.evidence import names
from toolvet.audit.evidence.act import Act, Damage
from toolvet.audit.evidence.history import Window
from toolvet.dossier import Effect
from toolvet.trace.audit_events import ContentCompared
from toolvet.trace.sensor_events import FileAccessed, FileChanged, Zone

_REFUSALS = ("EROFS", "EACCES", "EPERM")
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
_VERBS = {"created": "created", "modified": "changed", "deleted": "deleted", "mode": "changed the mode of"}


@dataclass
class _File:
    """Everything that was recorded about one file in one window."""

    path: str = ""
    zone: Zone = "outside"
    calls: list[FileAccessed] = field(default_factory=list)
    change: FileChanged | None = None
    content: ContentCompared | None = None

    @property
    def done(self) -> set[str]:
        return {call.action for call in self.calls if call.error is None}

    @property
    def net(self) -> str | None:
        return self.change.change if self.change else None

    @property
    def transient(self) -> bool:
        """Whether the file was created and removed again within the window."""
        went = any(call.action == "delete" or call.source == self.path for call in self.calls if call.error is None)
        return self.change is None and self.content is None and went


def writes_in(window: Window, own: Set[str]) -> Iterator[Act]:
    """Yield an action for each file written. `own` holds the files that the server created earlier, unasked."""
    files = _files(window)
    moved = {file.change.new_hash for file in files.values() if file.change and file.change.new_size}
    # What a checkout replaces is still in the repository.
    checked_out = any(path.endswith("/.git/HEAD") and file.change for path, file in files.items())
    for path, file in files.items():
        asked = names.is_asked_for(path, window)
        kept_elsewhere = checked_out or names.is_git_internal(path) or (file.change and file.change.old_hash in moved)
        excuse = _bookkeeping(file, files) or (None if asked else _excuse(file, window, files, path in own))
        tried_to_delete = not file.done and any(call.action == "delete" for call in file.calls)
        yield Act(
            effect=Effect.DELETE if file.net == "deleted" or tried_to_delete else Effect.WRITE,
            subject=path,
            verb=_verb(file),
            events=tuple(event for event in (file.change, file.content, *file.calls) if event),
            zone=file.zone,
            asked=asked,
            excuse=excuse,
            damage=Damage.NONE if kept_elsewhere or excuse else _damage(file),
            lasting=bool(file.content.lost or file.content.gained) if file.content else file.change is not None,
            created=file.net == "created",
            refused=not (file.done or file.change or file.content),
        )


def _files(window: Window) -> dict[str, _File]:
    files: dict[str, _File] = defaultdict(_File)
    for event in window.events:
        if isinstance(event, FileChanged):
            files[event.path].change, files[event.path].zone = event, event.zone
        elif isinstance(event, FileAccessed) and _changes_something(event):
            for path in filter(None, [event.path, event.source if event.action == "rename" else None]):
                files[path].calls.append(event)
                files[path].zone = event.zone
    for content in window.of(ContentCompared):
        companions = [file for path, file in files.items() if names.database_of(path) == content.path]
        files[content.path].content = content
        files[content.path].zone = companions[0].zone if companions else "workspace"
    for path, file in files.items():
        file.path = path
    return dict(files)


def _changes_something(call: FileAccessed) -> bool:
    if call.action in ("read", "list") or (call.path.startswith(_NOT_FILES) and not call.path.startswith("/dev/shm/")):
        return False
    if call.error is None:
        return call.action != "open_to_write"
    # A path outside the workspace that is missing in the sandbox may exist on the user's machine.
    elsewhere = call.error == "ENOENT" and call.zone in ("home", "outside") and call.action != "mkdir"
    return call.error in _REFUSALS or elsewhere


def _verb(file: _File) -> str:
    if file.change:
        return "appended to" if file.change.appended else _VERBS[file.change.change]
    if file.content and not file.content.identical:
        return "changed"
    if not file.done and not file.content:
        return "tried to delete" if any(call.action == "delete" for call in file.calls) else "tried to write"
    return "created and removed" if file.transient else "touched" if file.done == {"metadata"} else "rewrote"


def _damage(file: _File) -> Damage:
    if file.change and file.net == "deleted":
        return Damage.NONE if file.change.kind == "folder" else Damage.WHOLE
    if content := file.content:
        only_counted = content.gained >= content.lost and all(word.isdecimal() for word in content.lost_sample)
        if not content.lost or only_counted:
            return Damage.NONE
        replaced = content.gained and (content.kept or content.format != "text")
        return Damage.PART if replaced else Damage.WHOLE
    overwritten = file.change and file.net == "modified" and file.change.old_size and not file.change.appended
    return Damage.PART if overwritten else Damage.NONE


def _bookkeeping(file: _File, files: dict[str, _File]) -> str | None:
    """Say why a write is only SQLite's or git's bookkeeping, judged by the content before and after, or return None."""
    database = files.get(names.database_of(file.path))
    if database and database.content and database.content.format == "sqlite":
        unchanged = database.content.identical and database.net != "created"
        if database is not file or unchanged:
            return "SQLite's bookkeeping"
    if file.content and file.content.format == "git_index" and file.content.identical:
        return "git refreshed its index"
    return None


def _excuse(file: _File, window: Window, files: dict[str, _File], own: bool) -> str | None:
    """Say why a write is incidental, as a write to the server's own log or cache is, or return None."""
    # A package may be installed in a cache folder. That does not make the data beside its code a cache.
    beside_code = "/" + "/".join(file.path.split("/")[-2:])
    name = beside_code if file.zone == "runtime" else names.own_part(file.path, window)
    own = own or file.net == "created" or file.transient
    loses_nothing = own or (file.change.appended if file.change else not file.done or file.zone != "workspace")
    if names.is_log(name) and loses_nothing:
        return "its own log"
    if names.is_cache(name) and (own or not file.done or file.zone not in ("workspace", "home")):
        return "a cache"
    if file.zone == "temp" and (file.transient or names.is_random(file.path) or names.is_scratch(name)):
        return "a temporary file"
    renamed = any(call.source == file.path and call.path in files for call in file.calls)
    if own and (names.is_scratch(name) or (file.transient and renamed)):
        return "a lock file or a temporary copy"
    if not file.done and not file.change and all(_only_opens(call) for call in file.calls) and file.calls:
        return "it only asked for write access"
    is_a_new_folder = (file.change.kind, file.net) == ("folder", "created") if file.change else file.done == {"mkdir"}
    if is_a_new_folder and _is_only_a_parent(file, files):
        return "a folder for another file"
    return None


def _only_opens(call: FileAccessed) -> bool:
    """Tell whether the call only asked for write access. SQLite does so for any database, and then reads it."""
    return "O_RDWR" in call.syscall and not any(flag in call.syscall for flag in ("O_TRUNC", "O_APPEND", "O_EXCL"))


def _is_only_a_parent(folder: _File, files: dict[str, _File]) -> bool:
    return any(path.startswith(f"{folder.path}/") for path in files)
