"""Store dossiers in `.toolvet/dossiers/`, each in its own folder.

The trace is written first and the dossier last and atomically, so an audit that was killed leaves evidence but
nothing that could be approved.
"""

import hashlib
import os
import re
import time
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

import msgspec

from toolvet.audit.dossier.model import FORMAT, Dossier
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text, write_atomically
from toolvet.core.text import did_you_mean, one_line
from toolvet.core.trace.file import is_being_written

_FILE_NAME = "dossier.json"
_SAVING_S = 3600
_ID = re.compile(r"(?P<server>.+)-(?P<time>\d{8}-\d{6})-[0-9a-f]{4}")


class _DossierHeader(msgspec.Struct):
    """The part of a dossier that is read first, to recognise one that a later release wrote."""

    format: int


class DossierStore:
    def __init__(self, data_folder: Path) -> None:
        self.folder = data_folder / "dossiers"

    def new_id(self, server: str, now: datetime) -> str:
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", server).strip("-")[:40] or "server"
        return f"{slug}-{now:%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"

    def trace_path(self, dossier_id: str) -> Path:
        return self.folder / dossier_id / "trace.jsonl"

    def trace_sha256(self, dossier_id: str) -> str | None:
        try:
            with self.trace_path(dossier_id).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None

    def trace_is_intact(self, dossier: Dossier) -> bool:
        return self.trace_sha256(dossier.id) == dossier.trace_sha256

    def save(self, dossier: Dossier) -> None:
        content = msgspec.json.format(msgspec.json.encode(dossier), indent=1)
        write_atomically(self.folder / dossier.id / _FILE_NAME, content + b"\n")

    def scan(self) -> tuple[list[Dossier], list[str]]:
        """Return the readable dossiers, oldest first, and an error message for each unreadable one."""
        dossiers, problems = [], []
        for path in sorted(self.folder.glob(f"*/{_FILE_NAME}")):
            try:
                dossiers.append(_read_dossier(path))
            except UsageError as error:
                problems.append(str(error))
        return sorted(dossiers, key=lambda dossier: dossier.created.timestamp()), problems

    def latest(self, server: str) -> Dossier | None:
        return next((dossier for dossier in reversed(self.scan()[0]) if dossier.server == server), None)

    def find(self, name: str | None) -> Dossier:
        """Find a dossier by its id, or a server's latest by the server's name. None finds the latest of all."""
        paths = {path.parent.name: path for path in self.folder.glob(f"*/{_FILE_NAME}")}
        if name in paths:
            return _read_dossier(paths[name])
        dossiers, problems = self.scan()
        if matching := [dossier for dossier in dossiers if name in (None, dossier.server)]:
            self._require_readable_since(matching[-1], any_server=name is None)
            return matching[-1]
        if name is None or not dossiers:
            raise UsageError("\n".join(problems) or f"there is no dossier in {self.folder}. Run `toolvet audit` first.")
        suggestion = did_you_mean(name, [*paths, *(dossier.server for dossier in dossiers)])
        raise UsageError(
            f'no dossier or audited server is called "{one_line(name)}".{suggestion} See `toolvet dossier list`.'
        )

    def find_superseded(self, before: float, keep: Collection[str]) -> list[Path]:
        """List the folders of old dossiers that a newer one replaces, and of old audits that never finished.

        The ids in `keep` are left out. So is a dossier that cannot be read, since a later toolvet may have written it.
        """
        dossiers = self.scan()[0]
        kept = {*keep, *{dossier.server: dossier.id for dossier in dossiers}.values()}
        old = [dossier.id for dossier in dossiers if dossier.created.timestamp() < before]
        unfinished = [
            trace.parent.name
            for trace in sorted(self.folder.glob("*/trace.jsonl"))
            if _ID.fullmatch(trace.parent.name)
            and not trace.with_name(_FILE_NAME).exists()
            # An audit that is running closes its trace a moment before it saves its dossier.
            and trace.stat().st_mtime < min(before, time.time() - _SAVING_S)
            and not is_being_written(trace)
        ]
        return [self.folder / dossier_id for dossier_id in (*old, *unfinished) if dossier_id not in kept]

    def _require_readable_since(self, dossier: Dossier, any_server: bool) -> None:
        """Raise `UsageError` if a later dossier is damaged, or a user would approve older evidence unawares."""
        if (found := _ID.fullmatch(dossier.id)) is None:
            return
        for path in self.folder.glob(f"*/{_FILE_NAME}"):
            other = _ID.fullmatch(path.parent.name)
            if other and other["time"] >= found["time"] and (any_server or other["server"] == found["server"]):
                try:
                    _read_dossier(path)
                except UsageError as error:
                    raise UsageError(f"{error}\nTo use the earlier dossier instead, name it: {dossier.id}") from None


def _read_dossier(path: Path) -> Dossier:
    text = read_text(path)
    try:
        if (found := msgspec.json.decode(text, type=_DossierHeader).format) > FORMAT:
            raise UsageError(f"{path} has format {found}, and this toolvet reads up to {FORMAT}. Upgrade toolvet.")
        dossier = msgspec.json.decode(text, type=Dossier)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}. Run `toolvet audit` again.") from None
    if dossier.id != path.parent.name:
        raise UsageError(f'{path} belongs in a folder called "{one_line(dossier.id)}". Rename its folder.')
    return dossier
