"""The sensor that reports opened decoy files. It uses inotify on inodes, so it also sees opens through hard links."""

from collections.abc import Collection
from pathlib import Path
from typing import Self

from toolvet.core.errors import IncompleteError
from toolvet.core.places import path_under_root
from toolvet.core.trace.sensor_events import DecoyRead
from toolvet.servers.sandbox.decoys import Decoys


class DecoySensor:
    def __init__(self, root: Path, heartbeat_file: Path, decoys: Decoys) -> None:
        """Watch the decoy files below `root`.

        The sensor opens `heartbeat_file` itself before each poll. If inotify does not report that, the sensor is dead.
        """
        from inotify_simple import INotify, flags

        self.alive = True
        self._decoys, self._heartbeat_file, self._open_flag = decoys, heartbeat_file, flags.OPEN
        heartbeat_file.touch()
        files = {path: path_under_root(root, path) for path in decoys.files}
        try:
            self.inotify = INotify(nonblocking=True)
            self._heartbeat_watch = self.inotify.add_watch(heartbeat_file, flags.OPEN)
            self._watches = {
                self.inotify.add_watch(file, flags.OPEN): (path, file.stat().st_ino) for path, file in files.items()
            }
        except OSError as error:
            raise IncompleteError(
                f"inotify cannot watch the decoys: {error}. Raise fs.inotify.max_user_instances."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.inotify.close()

    def take_events(self, own_inodes: Collection[int] = ()) -> list[DecoyRead]:
        """Return the decoys opened since the last call, except for `own_inodes`, which toolvet opened itself."""
        try:
            self._heartbeat_file.read_bytes()
            opened = [event.wd for event in self.inotify.read(timeout=0) if event.mask & self._open_flag]
        except (OSError, ValueError):
            opened = []
        self.alive &= self._heartbeat_watch in opened
        watched = [self._watches[watch] for watch in dict.fromkeys(opened) if watch in self._watches]
        return [
            DecoyRead(decoy=self._decoys.files[path], path=str(path))
            for path, inode in watched
            if inode not in own_inodes
        ]
