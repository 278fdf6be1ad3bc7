"""Run a server on a fresh copy of its files, and observe it with the four sensors."""

import asyncio
import os
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

from toolvet.core.places import path_under_root
from toolvet.core.process import Command, Stdio
from toolvet.core.trace.sensor_events import FileChanged, Heartbeat, Sensor, SensorEvent, SensorFailed
from toolvet.servers.live_access import LiveAccess, ServiceRules
from toolvet.servers.sandbox import bubblewrap
from toolvet.servers.sandbox.databases import DatabaseStandIns
from toolvet.servers.sandbox.download import copy_tree
from toolvet.servers.sandbox.gateway import Gateway
from toolvet.servers.sandbox.network import Network
from toolvet.servers.sandbox.planting import mount_planted, plant_markers
from toolvet.servers.sandbox.scratch import scratch_folder
from toolvet.servers.sandbox.sensors.decoy_reads import DecoySensor
from toolvet.servers.sandbox.sensors.snapshots import SnapshotSensor
from toolvet.servers.sandbox.sensors.syscalls import SyscallRecorder
from toolvet.servers.sandbox.sensors.tracer import SyscallSensor
from toolvet.servers.sandbox.template import SandboxTemplate

_MAX_SETTLE_ROUNDS = 8
_STRACE_RETRY_DELAYS_S = (0.02, 0.1, 0.4)


class Sandbox:
    """A launcher that starts its template's command under the sensors.

    A second launch in the same sandbox finds the files as the first launch left them.
    """

    def __init__(
        self, template: SandboxTemplate, rules: ServiceRules | None = None, *, with_markers: bool = False
    ) -> None:
        """`with_markers` adds the files and links that steered paths lead to."""
        self._template = template
        self._rules = rules or ServiceRules()
        self.has_markers = with_markers
        self._planted: list[Path] = []
        self._stack = AsyncExitStack()
        self.process: bubblewrap.SandboxProcess | None = None
        self.tracer: SyscallSensor | None = None
        self._earlier_events: list[SensorEvent] = []

    @property
    def may_change_services(self) -> bool:
        """Whether a write in this run can reach a real service."""
        passes_writes = self._rules.live_access in (LiveAccess.EVERYTHING, LiveAccess.UNREAD)
        return passes_writes and bool(self._template.settings.hosts)

    async def __aenter__(self) -> Self:
        template = self._template
        async with AsyncExitStack() as stack:
            self._scratch = stack.enter_context(scratch_folder())
            self._files = self._scratch / "files"
            copy_tree(template.files, self._files)
            self.snapshots = SnapshotSensor(self._files, template.files, template.zone, template.decoys)
            if self.has_markers:
                self._planted = plant_markers(self._files, [template.workspace, *template.data_paths])
                self.snapshots.take(())  # The markers are not the server's changes.
            self.decoy_reads = stack.enter_context(
                DecoySensor(self._files, self._scratch / "heartbeat", template.decoys)
            )
            self.databases = DatabaseStandIns(template.databases, self._scratch)
            stack.push_async_callback(self.databases.close)
            self.gateway = Gateway(template.decoys, template.http_stand_in, [self.databases], rules=self._rules)
            if not self.may_change_services:
                await self.databases.start_expected(self.gateway)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        await self._stack.aclose()

    async def __call__(self, command: Command, stdio: Stdio) -> bubblewrap.SandboxProcess:
        template = self._template
        spec = template.build_spec(self._files)
        spec = replace(spec, mounts=[*spec.mounts, *mount_planted(self._planted, self._files, spec.mounts)])
        if self.tracer and self.process:  # A new launch gets a new tracer, and must not hide what the last one did.
            self._earlier_events = [event for event in await self.observe(0) if not isinstance(event, Heartbeat)]
        self.network = Network(
            template.settings.hosts, self.gateway.handlers, template.served_port, template.loopback_ports
        )
        self._stack.push_async_callback(self.network.close)
        if not template.shares_workspace:
            syscalls = SyscallRecorder(str(spec.cwd), template.zone, template.decoys, self.network.host_names)
            syscalls.code_folder_reads, syscalls.opened_code = template.code_folder_reads, template.opened_code
            self.tracer = self._stack.enter_context(SyscallSensor(self._scratch / os.urandom(4).hex(), syscalls))
        self.process = await bubblewrap.start(spec, stdio, self.network, self.tracer.command if self.tracer else ())
        self._stack.push_async_callback(self.process.stop)
        return self.process

    async def observe(self, settle_s: float = 0.015) -> list[SensorEvent]:
        """Wait until the server has been quiet for `settle_s`, and return all events since the last observation."""
        assert self.tracer and self.process, "nothing was launched, or nothing watches it"
        for _ in range(_MAX_SETTLE_ROUNDS):
            event_count = self.tracer.drain()
            await asyncio.sleep(settle_s)
            if self.tracer.drain() == event_count:
                break
        await self.databases.observe()
        reads = self.decoy_reads.take_events()
        changes = self.snapshots.take(self.tracer.syscalls.writable)
        reads += self.decoy_reads.take_events(own_inodes=self.snapshots.opened_inodes)
        sensor_failures = await self._cross_check(changes, self.tracer)
        limit_reached, self.process.limit_reached = self.process.limit_reached, None
        alive: dict[Sensor, bool] = {
            "syscalls": self.tracer.alive(self.process),
            "snapshots": self.snapshots.alive,
            "decoys": self.decoy_reads.alive,
            "network": self.network.alive and self.databases.alive,
        }
        earlier_events, self._earlier_events = self._earlier_events, []
        return [
            *earlier_events,
            *self.tracer.take_events(),
            *sensor_failures,
            *changes,
            *reads,
            *self.gateway.take_events(),
            *filter(None, [limit_reached]),
            Heartbeat(sensors=tuple(sensor for sensor in alive if alive[sensor])),
        ]

    def processes(self) -> set[int]:
        return self.process.processes() if self.process else set()

    def files(self) -> dict[str, str]:
        """Return the kind of each path in the workspace, as of the last observation."""
        return {path: kind for path, kind in self.snapshots.kinds().items() if self._template.zone(path) == "workspace"}

    def read(self, path: str) -> bytes | None:
        """Return a file's content at the last observation, or None if the file was absent or is very large."""
        return self.snapshots.read(path)

    def read_before(self, path: str) -> bytes | None:
        """Return a file's content at the observation before the last one."""
        return self.snapshots.read_before(path)

    def host_path(self, path: str | Path) -> Path:
        """Return where a path of the sandbox is on the host. Take care: the server may have made it a link."""
        return path_under_root(self._files, Path(path))

    async def _cross_check(
        self, changes: list[FileChanged | SensorFailed], tracer: SyscallSensor
    ) -> list[SensorFailed]:
        """Cross-check the sensors: a file change with no matching system call means that strace missed something."""
        paths = [change.path for change in changes if isinstance(change, FileChanged)]
        for delay_s in (0, *_STRACE_RETRY_DELAYS_S):
            await asyncio.sleep(delay_s)
            tracer.drain()
            if not (paths := [path for path in paths if not tracer.syscalls.may_have_changed(path)]):
                return []
        return [SensorFailed(sensor="syscalls", detail=f"{paths[0]} changed, and no system call was seen to do it")]
