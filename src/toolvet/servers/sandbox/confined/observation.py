"""Observe the files, programs and connections of a confined program that has no supervisor."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import structs

from toolvet.core import places
from toolvet.core.trace.sensor_events import FileAccessed, Heartbeat, SensorEvent, SensorFailed, Zone
from toolvet.servers.sandbox.confined.access import Confinement
from toolvet.servers.sandbox.decoys import Decoys
from toolvet.servers.sandbox.network import Network
from toolvet.servers.sandbox.runtime import Runtime
from toolvet.servers.sandbox.sensors.syscalls import SyscallRecorder
from toolvet.servers.sandbox.sensors.tracer import SyscallSensor

EventCallback = Callable[[SensorEvent], None]


class LiveSyscallSensor(SyscallSensor):
    """A system call sensor that reports each event as it happens, and a `Heartbeat` at the end."""

    def __init__(
        self, pipe: Path, confinement: Confinement, runtime: Runtime, network: Network, on_event: EventCallback
    ) -> None:
        super().__init__(
            pipe, SyscallRecorder(str(confinement.workspace), self._zone_of, Decoys(0), network.host_names)
        )
        self._zones: dict[Path, Zone] = {
            places.HOME: "home",
            **dict.fromkeys(places.TEMPORARY, "temp"),
            **dict.fromkeys(confinement.read, "granted"),
            **dict.fromkeys(runtime.installed, "runtime"),
            confinement.workspace: "workspace",
        }
        self._on_event = on_event
        self._seen_files: set[tuple[object, ...]] = set()

    def __exit__(self, *details: object) -> None:
        self.drain()
        self._on_event(Heartbeat(sensors=("syscalls",) if self._saw_exit else ()))
        if not self._saw_exit:
            self._on_event(SensorFailed(sensor="syscalls", detail="strace ended before the program did"))
        super().__exit__(*details)

    def drain(self) -> int:
        count = super().drain()
        for event in self.take_events():
            if isinstance(event, FileAccessed):
                if (key := structs.astuple(structs.replace(event, syscall="", times=1))) in self._seen_files:
                    continue
                self._seen_files.add(key)
            self._on_event(event)
        return count

    def _zone_of(self, path: str) -> Zone:
        location = Path(path)
        zones = (self._zones[parent] for parent in (location, *location.parents) if parent in self._zones)
        return next(zones, "system" if places.is_system(location) else "outside")


def start_sensor(
    confinement: Confinement, runtime: Runtime, scratch: Path, network: Network, stack: AsyncExitStack
) -> SyscallSensor | None:
    """Start the sensor, if the confinement asks for one. It ends with the stack."""
    if confinement.on_event is None:
        return None
    return stack.enter_context(
        LiveSyscallSensor(scratch / "strace", confinement, runtime, network, confinement.on_event)
    )
