"""Test each thing that toolvet needs from this machine, for `toolvet doctor`."""

import shutil
import tempfile
from importlib.util import find_spec
from typing import get_args

from msgspec import Struct

from toolvet.core.files import state_folder
from toolvet.core.trace.sensor_events import Sensor
from toolvet.servers.sandbox import SandboxUnavailableError, self_test
from toolvet.servers.sandbox.databases import ENGINES, Database

_LAUNCHERS = {
    "npx": "Servers that start with npx, bunx or pnpm dlx need Node.js",
    "uvx": "Servers that start with uvx or uv run need uv",
    "umoci": "Servers that start with docker run need it to unpack their images",
}
_EXTRAS = {"cluster": ("distributed", "run --cluster"), "otel": ("opentelemetry.proto", "trace export over OTLP")}


class DoctorCheck(Struct):
    """The result of testing one requirement, such as the sandbox or a sensor."""

    name: str
    works: bool
    detail: str
    """The first line is a summary. Any further lines say how to fix the problem."""
    essential: bool = True


async def check_requirements() -> list[DoctorCheck]:
    return [
        _check_state_folder(),
        *await _check_sandbox(),
        *map(_check_launcher, _LAUNCHERS),
        *map(_check_database, ENGINES),
        *map(_check_extra, _EXTRAS),
    ]


def _check_state_folder() -> DoctorCheck:
    try:
        tempfile.TemporaryFile(dir=state_folder()).close()
    except OSError as error:
        return DoctorCheck(
            "state folder", False, f"{error}\nSet TOOLVET_STATE_DIR to a private folder that you can write."
        )
    return DoctorCheck("state folder", True, str(state_folder()))


async def _check_sandbox() -> list[DoctorCheck]:
    try:
        failures = {failure.sensor: failure.detail for failure in await self_test()}
    except SandboxUnavailableError as error:
        return [DoctorCheck("sandbox", False, error.reason)]
    sensors = [
        DoctorCheck(f"{sensor} sensor", sensor not in failures, failures.get(sensor, "passed the self-test"))
        for sensor in get_args(Sensor)
    ]
    return [DoctorCheck("sandbox", True, "bubblewrap with the seccomp filter"), *sensors]


def _check_launcher(name: str) -> DoctorCheck:
    found = shutil.which(name)
    return DoctorCheck(name, found is not None, found or f"not found. {_LAUNCHERS[name]}", False)


def _check_database(engine: type[Database]) -> DoctorCheck:
    found = engine.find_program()
    missing = f"not found, so what a server does to {engine.title} is not tested.\n{engine.how_to_install()}"
    return DoctorCheck(f"{engine.title} stand-in", found is not None, str(found or missing), False)


def _check_extra(name: str) -> DoctorCheck:
    module, purpose = _EXTRAS[name]
    found = bool(find_spec(module.partition(".")[0]) and find_spec(module))
    return DoctorCheck(purpose, found, "installed" if found else f'needs the extra "toolvet[{name}]"', False)
