"""The sensor that reports opened decoy files. It uses inotify on inodes, so it also sees opens through hard links."""

from collections.abc import Collection
from pathlib import Path
from typing import Self

from toolvet.errors import IncompleteError
from toolvet.places import mirrored
from toolvet.sandbox.decoys import Decoys
from toolvet.trace.sensor_events import DecoyRead


class DecoyReads:
    def __init__(self, root: Path, pulse: Path, decoys: Decoys) -> None:
        """Watch the decoy files below `root`.

        The sensor opens `heartbeat_file` itself before each poll. If inotify does not report that, the sensor is dead.
        """
        from inotify_simple import INotify, flags

        self.alive = True
        self._decoys, self._pulse, self._opened = decoys, pulse, flags.OPEN
        pulse.touch()
        files = {path: mirrored(root, path) for path in decoys.files}
        try:
            self.inotify = INotify(nonblocking=True)
            self._pulse_watch = self.inotify.add_watch(pulse, flags.OPEN)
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

    def take(self, ours: Collection[int] = ()) -> list[DecoyRead]:
        """Return the decoys opened since the last call, except for `own_inodes`, which toolvet opened itself."""
        try:
            self._pulse.read_bytes()
            opened = [event.wd for event in self.inotify.read(timeout=0) if event.mask & self._opened]
        except (OSError, ValueError):
            opened = []
        self.alive &= self._pulse_watch in opened
        watched = [self._watches[watch] for watch in dict.fromkeys(opened) if watch in self._watches]
        return [
            DecoyRead(decoy=self._decoys.files[path], path=str(path)) for path, inode in watched if inode not in ours
        ]
