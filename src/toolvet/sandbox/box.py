"""Run a server on a fresh copy of its files, and observe it with the four sensors."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

from toolvet.places import mirrored
from toolvet.process import Command, Stdio
from toolvet.sandbox import jail
from toolvet.sandbox.blueprint import Blueprint
from toolvet.sandbox.download import copy_tree
from toolvet.sandbox.network import Network
from toolvet.sandbox.scratch import scratch_folder
from toolvet.sandbox.sensors.decoy_reads import DecoyReads
from toolvet.sandbox.sensors.sinkhole import Sinkhole
from toolvet.sandbox.sensors.snapshots import Snapshots
from toolvet.sandbox.sensors.syscalls import Syscalls
from toolvet.sandbox.sensors.tracer import Tracer
from toolvet.trace.sensor_events import FileChanged, Heartbeat, Sensor, SensorEvent, SensorFailed

_MOST_SETTLINGS = 8
_PATIENCE_FOR_A_LINE_S = (0.02, 0.1, 0.4)


class Sandbox:
    """A launcher that starts its template's command under the sensors.

    A second launch in the same sandbox finds the files as the first launch left them.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._stack = AsyncExitStack()
        self.process: jail.Jailed | None = None
        self.tracer: Tracer | None = None

    async def __aenter__(self) -> Self:
        blueprint = self._blueprint
        async with AsyncExitStack() as stack:
            self._scratch = stack.enter_context(scratch_folder())
            self._files = self._scratch / "files"
            copy_tree(blueprint.template, self._files)
            self.snapshots = Snapshots(self._files, blueprint.template, blueprint.zone, blueprint.decoys)
            self.decoy_reads = stack.enter_context(DecoyReads(self._files, self._scratch / "pulse", blueprint.decoys))
            self.sinkhole = Sinkhole(blueprint.decoys, blueprint.pages)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        await self._stack.aclose()

    async def __call__(self, command: Command, stdio: Stdio) -> jail.Jailed:
        blueprint = self._blueprint
        cell = blueprint.cell(self._files)
        self.network = Network(blueprint.settings.hosts, self.sinkhole.handlers, blueprint.served_port)
        self._stack.push_async_callback(self.network.close)
        if not blueprint.shared:
            syscalls = Syscalls(str(blueprint.workspace), blueprint.zone, blueprint.decoys, self.network.names)
            self.tracer = self._stack.enter_context(Tracer(self._scratch / os.urandom(4).hex(), syscalls))
        self.process = await jail.start(cell, stdio, self.network, self.tracer.command if self.tracer else ())
        self._stack.push_async_callback(self.process.stop)
        return self.process

    async def observe(self, settle_s: float = 0.015) -> list[SensorEvent]:
        """Wait until the server has been quiet for `settle_s`, and return all events since the last observation."""
        assert self.tracer and self.process, "nothing was launched, or nothing watches it"
        for _ in range(_MOST_SETTLINGS):
            seen = self.tracer.drain()
            await asyncio.sleep(settle_s)
            if self.tracer.drain() == seen:
                break
        reads = self.decoy_reads.take()
        changes = self.snapshots.take(self.tracer.syscalls.writable)
        reads += self.decoy_reads.take(ours=self.snapshots.opened)
        unexplained = await self._unexplained(changes, self.tracer)
        excess, self.process.excess = self.process.excess, None
        alive: dict[Sensor, bool] = {
            "syscalls": self.tracer.alive(self.process),
            "snapshots": self.snapshots.alive,
            "decoys": self.decoy_reads.alive,
            "network": self.network.alive,
        }
        return [
            *self.tracer.take(),
            *unexplained,
            *changes,
            *reads,
            *self.sinkhole.take(),
            *filter(None, [excess]),
            Heartbeat(sensors=tuple(sensor for sensor in alive if alive[sensor])),
        ]

    def processes(self) -> set[int]:
        return self.process.processes() if self.process else set()

    def files(self) -> dict[str, str]:
        """Return the kind of each path in the workspace, as of the last observation."""
        return {
            path: kind for path, kind in self.snapshots.kinds().items() if self._blueprint.zone(path) == "workspace"
        }

    def read(self, path: str) -> bytes | None:
        """Return a file's content at the last observation, or None if the file was absent or is very large."""
        return self.snapshots.read(path)

    def read_before(self, path: str) -> bytes | None:
        """Return a file's content at the observation before the last one."""
        return self.snapshots.read_before(path)

    def host_path(self, path: str | Path) -> Path:
        """Return where a path of the sandbox is on the host. Take care: the server may have made it a link."""
        return mirrored(self._files, Path(path))

    async def _unexplained(self, changes: list[FileChanged | SensorFailed], tracer: Tracer) -> list[SensorFailed]:
        """Cross-check the sensors: a file change with no matching system call means that strace missed something."""
        paths = [change.path for change in changes if isinstance(change, FileChanged)]
        for patience_s in (0, *_PATIENCE_FOR_A_LINE_S):
            await asyncio.sleep(patience_s)
            tracer.drain()
            if not (paths := [path for path in paths if not tracer.syscalls.explains(path)]):
                return []
        return [SensorFailed(sensor="syscalls", detail=f"{paths[0]} changed, and no system call was seen to do it")]
