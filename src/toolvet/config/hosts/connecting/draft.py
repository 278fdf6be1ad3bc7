"""Connect and restore the entries of one host's file. An edit changes its own entry and no other byte, or nothing."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import structs

from toolvet.config.hosts import syntax
from toolvet.config.hosts.connecting import json_text, local_values, toml_text
from toolvet.config.hosts.connecting.originals import (
    CONNECTION_KEYS,
    OriginalPiece,
    Originals,
    PieceHeading,
    originals_path,
)
from toolvet.config.hosts.supported import Host
from toolvet.config.source import MAX_HOST_FILE_BYTES, display_path, read_source
from toolvet.core.errors import UsageError
from toolvet.core.files import state_folder, write_atomically
from toolvet.core.text import one_line

_BOM = "\ufeff"


class HostFileDraft:
    """A host's file and its originals, with changes that are not saved yet.

    `project` is the folder whose files are committed, or None for a file that stays on this machine.
    """

    def __init__(self, path: Path, project: Path | None) -> None:
        if project and (link := originals_path(path)).is_symlink():  # A commit must not choose what is written to.
            raise UsageError(f"no file was changed, because {display_path(link)} is a link. Replace it by a file.")
        self.path = path
        self.notes: list[str] = []
        self._project = project
        self._editor = toml_text if syntax.is_toml(path) else json_text
        self._before = {each: _read_bytes(each) for each in (path, originals_path(path))}
        text = (self._before[path] or b"").decode()
        self._bom, self._text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)
        self._newline = syntax.newline_of(text)
        self.originals = Originals(path, (self._before[originals_path(path)] or b"").decode("utf-8-sig"))
        self._exists = self._before[path] is not None
        self._to_copy: dict[Path, str] = {}
        """The files that hold text of the user's which the edit cannot keep, each with the reason."""

    def value(self, keys: syntax.Keys) -> Any:
        return syntax.value_at(syntax.parse(self.path, self._text), keys)

    def connect(self, keys: syntax.Keys, connector: Mapping[str, Any], url: str | None) -> None:
        """Make an entry a connector, or add the connector if there is no such entry."""
        entry = self.value(keys)
        if entry is None:
            self._drop_stale(keys)
            self._add(keys, connector, url)
        elif not (pieces := self.originals.behind(keys, entry)):
            self._drop_stale(keys)
            self._replace(keys, entry, connector, url)
        elif _has_other_target(_connection(entry), _connection(connector)):
            self.restore(keys, None)
            self.connect(keys, connector, url)
        elif (merged := _with_own_variables(_connection(connector), entry)) != _connection(entry):
            self._set_members(keys, CONNECTION_KEYS, merged)
            for piece in (each for each in pieces if each.heading.written == _hash(entry)):
                piece.heading = structs.replace(piece.heading, written=_hash(self.value(keys)))

    def restore(self, keys: syntax.Keys, host: Host | None) -> None:
        """Put back the original of a connector, with the timeouts and filters that the connector has now."""
        entry, comments = self.value(keys), self._comments(keys)
        pieces = self.originals.behind(keys, entry)
        if pieces[0].heading.kind == "added":
            self._text = self._editor.remove_entry(self._text, keys)
        else:
            self.originals.parse(pieces)
            self._put_spans(keys, [self._reveal(piece.text, keys, host) for piece in pieces])
            self._carry_settings(keys, entry)
        if pieces[0].heading.written != _hash(entry) or not comments <= self._comments(keys):
            self._to_copy[self.path] = f'the connector of "{one_line(keys[-1])}" had been edited'
        self.originals.pieces = [piece for piece in self.originals.pieces if piece not in pieces]
        self._remove_unused_containers()

    def changes(self) -> dict[Path, bytes | None]:
        """Return the new content of each file that changes, or None for one that is removed."""
        originals = self.originals.render(self._newline).encode() if self.originals.pieces else None
        if (before := self._before[self.originals.path]) and originals:
            is_same = Originals(self.path, before.decode("utf-8-sig")).render(self._newline).encode() == originals
            originals = before if is_same else originals
        after = {self.originals.path: originals, self.path: (self._bom + self._text).encode() if self._exists else None}
        return {path: content for path, content in after.items() if content != self._before[path]}

    def save(self) -> None:
        """Write the files, in an order that leaves every original in one of them if toolvet is killed in between."""
        changes = self.changes()
        if any(_read_bytes(path) != content for path, content in self._before.items()):
            raise UsageError(f"another program saved {display_path(self.path)} during the edit. Try again.")
        for path, reason in self._to_copy.items():
            content = self._before[path] or b""
            copy = state_folder() / "host-files" / f"{sha256(content).hexdigest()[:12]}-{path.name}"
            write_atomically(copy, content, private=True)
            self.notes.append(f"{reason}, so {display_path(path)} as it was has been copied to {copy}.")
        is_private = self._project is None or (self.path.exists() and not self.path.stat().st_mode & 0o044)
        gains_originals = len(changes.get(self.originals.path) or b"") >= len(self._before[self.originals.path] or b"")
        for path, new_content in changes.items() if gains_originals else reversed(changes.items()):
            if new_content is None:
                path.unlink()
            else:
                write_atomically(path, new_content, private=is_private and self._before[path] is None)

    def _replace(self, keys: syntax.Keys, entry: dict[str, Any], connector: Mapping[str, Any], url: str | None) -> None:
        texts = self._entry_text(self._text, keys)
        if not texts:
            raise self._cannot_edit(keys)
        connected = _connection(connector) | _settings(entry)
        for text in texts:
            kept = local_values.hide(self.path, text, keys[-1], entry, self._project) if self._project else text
            self.originals.pieces.append(OriginalPiece(PieceHeading(keys, url=url, written=_hash(connected)), kept))
            if self._reveal(kept, keys, None) != text or "\n=== " in kept:
                raise self._cannot_edit(keys)
        edited: str = self._editor.set_members(self._text, keys, CONNECTION_KEYS, _connection(connector))
        for start, end in reversed(self._editor.spans(edited, keys) if self._project else []):
            edited = edited[:start] + local_values.mask_comments(self.path, edited[start:end]) + edited[end:]
        self._accept(edited, keys, connected)

    def _add(self, keys: syntax.Keys, connector: Mapping[str, Any], url: str | None) -> None:
        pieces = self.originals.pieces
        if not self._exists:
            self._exists = True
            pieces.append(OriginalPiece(PieceHeading((), "created")))
        if self._editor is json_text:
            if not json_text.spans(self._text, ()):
                self._text += self._newline * (self._text[-1:] not in ("", "\n")) + "{}" + self._newline
            for container in (keys[:depth] for depth in range(len(keys))):
                if not json_text.spans(self._text, container):
                    self._text = json_text.add_entry(self._text, container, {})
                    pieces.append(OriginalPiece(PieceHeading(container, "created")))
                elif not isinstance(self.value(container), dict):
                    raise self._cannot_edit(keys)
                elif not self.value(container):
                    pieces.append(
                        OriginalPiece(PieceHeading(container, "filled"), self._entry_text(self._text, container)[0])
                    )
        pieces.append(OriginalPiece(PieceHeading(keys, "added", url, _hash(connector))))
        self._accept(self._editor.add_entry(self._text, keys, connector), keys, dict(connector))

    def _remove_unused_containers(self) -> None:
        """Once no added entry is left, take back what was made for such entries, unless the user now uses it."""
        pieces = self.originals.pieces
        if any(piece.heading.kind == "added" for piece in pieces):
            return
        for piece in reversed([each for each in pieces if each.heading.kind != "replaced"]):
            pieces.remove(piece)
            keys, content = piece.heading.keys, "".join(self._text.split())
            if piece.heading.kind == "created" and not keys:
                self._exists = content not in ("", "{}")
            elif "".join("".join(self._entry_text(self._text, keys)).split()) == "".join((piece.text or "{}").split()):
                if piece.text:
                    self._put_spans(keys, [piece.text])
                else:
                    self._text = json_text.remove_entry(self._text, keys)

    def _drop_stale(self, keys: syntax.Keys) -> None:
        if stale := self.originals.of_entry(keys):
            self.originals.pieces = [piece for piece in self.originals.pieces if piece not in stale]
            self._to_copy[self.originals.path] = f'"{one_line(keys[-1])}" had an earlier original'

    def _carry_settings(self, keys: syntax.Keys, connector: dict[str, Any]) -> None:
        original, settings = _settings(self.value(keys)), _settings(connector)
        if original != settings:
            changed = {key: value for key, value in settings.items() if original.get(key) != value}
            self._set_members(keys, original.keys() - settings.keys(), changed)
            self._text = toml_text.without_marks(self._text, keys) if self._editor is toml_text else self._text

    def _set_members(self, keys: syntax.Keys, remove: frozenset[str] | set[str], add: dict[str, Any]) -> None:
        expected = {key: value for key, value in self.value(keys).items() if key not in remove} | add
        self._accept(self._editor.set_members(self._text, keys, remove, add), keys, expected)

    def _put_spans(self, keys: syntax.Keys, texts: list[str]) -> None:
        """Replace the spans of an entry. If the host has moved them together, so are the texts."""
        text, spans = self._text, self._editor.spans(self._text, keys)
        if not spans:
            raise self._cannot_edit(keys)
        texts = [*texts[: len(spans) - 1], self._newline.join(texts[len(spans) - 1 :]), *[""] * len(spans)]
        for (start, end), new in reversed(list(zip(spans, texts, strict=False))):
            text = text[:start] + new + text[end:]
        self._accept(text, keys, None)

    def _accept(self, text: str, keys: syntax.Keys, expected: dict[str, Any] | None) -> None:
        """Take the edited text, if it means what it should and nothing but the entry has changed."""
        try:
            before, after = (syntax.parse(self.path, each) for each in (self._text, text))
        except UsageError:
            raise self._cannot_edit(keys) from None
        entry = syntax.value_at(after, keys)
        if (expected is not None and entry != expected) or _without(before, syntax.value_at(before, keys)) != _without(
            after, entry
        ):
            raise self._cannot_edit(keys)
        self._text = text

    def _reveal(self, text: str, keys: syntax.Keys, host: Host | None) -> str:
        def stand_in(variable: str) -> str:
            written = (host and host.variable_reference(variable)) or variable
            self.notes.append(
                f'a secret of "{one_line(keys[-1])}" is only on the machine that connected it, so '
                f"{display_path(self.path)} has {written} in its place."
            )
            return written

        return local_values.reveal_text(text, self._project, stand_in) if self._project else text

    def _comments(self, keys: syntax.Keys) -> set[str]:
        """Return the user's comments in an entry, as a connector shows them."""
        text = toml_text.without_marks("\n".join(["", *self._entry_text(self._text, keys)]), keys)
        return set(syntax.comments(self.path, local_values.mask_comments(self.path, text)))

    def _entry_text(self, text: str, keys: syntax.Keys) -> list[str]:
        return [text[start:end] for start, end in self._editor.spans(text, keys)]

    def _cannot_edit(self, keys: syntax.Keys) -> UsageError:
        return UsageError(
            f"no file was changed, because `{one_line('.'.join(keys))}` in {display_path(self.path)} cannot be edited "
            "without changing something else. Give the entry a table or an object of its own, or paste what "
            "`toolvet connector` prints."
        )


def _read_bytes(path: Path) -> bytes | None:
    if not path.exists():
        return None
    read_source(path, MAX_HOST_FILE_BYTES)  # It explains a file that is unreadable, too large or not UTF-8.
    return path.read_bytes()


def _connection(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key in CONNECTION_KEYS}


def _settings(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in CONNECTION_KEYS}


def _has_other_target(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return any(old.get(key) != new.get(key) for key in ("command", "args", "url", "httpUrl", "serverUrl"))


def _with_own_variables(connection: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """Add what the user has put into a connector, such as a variable that the host cannot pass on by name."""
    merged = _connection(entry)
    for key, value in connection.items():
        old = merged.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            merged[key] = old | {name: member for name, member in value.items() if name not in old}
        elif key == "env_vars" and isinstance(old, list):
            merged[key] = [*old, *(name for name in value if name not in old)]
        else:
            merged.setdefault(key, value)
    return merged


def _hash(entry: Mapping[str, Any]) -> str:
    return sha256(json.dumps(entry, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _without(document: Any, entry: Any) -> Any:
    """Return a document without one of its values, and without the objects that are then empty."""
    if isinstance(document, list):
        return [_without(item, entry) for item in document if item is not entry]
    if not isinstance(document, dict):
        return document
    members = {} if document is entry else {key: _without(value, entry) for key, value in document.items()}
    return {key: value for key, value in members.items() if value != {}}
