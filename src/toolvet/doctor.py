"""Test each thing that toolvet needs from this machine, for `toolvet doctor`."""

import shutil
import tempfile
from importlib.util import find_spec
from typing import get_args

from msgspec import Struct

from toolvet.errors import IncompleteError
from toolvet.files import state_folder
from toolvet.sandbox import self_test
from toolvet.trace.sensor_events import Sensor

_LAUNCHERS = {"npx": "Node.js", "uvx": "uv"}
_EXTRAS = {"cluster": ("distributed", "run --cluster"), "otel": ("opentelemetry.proto", "trace export over OTLP")}


class Part(Struct):
    """The result of testing one requirement, such as the sandbox or a sensor."""

    name: str
    works: bool
    detail: str
    """The first line is a summary. Any further lines say how to fix the problem."""
    essential: bool = True


async def examine() -> list[Part]:
    return [_state(), *await _sandbox(), *map(_launcher, _LAUNCHERS), *map(_extra, _EXTRAS)]


def _state() -> Part:
    try:
        tempfile.TemporaryFile(dir=state_folder()).close()
    except OSError as error:
        return Part("state folder", False, f"{error}\nSet TOOLVET_STATE_DIR to a private folder that you can write.")
    return Part("state folder", True, str(state_folder()))


async def _sandbox() -> list[Part]:
    try:
        failures = {failure.sensor: failure.detail for failure in await self_test()}
    except IncompleteError as error:
        return [Part("sandbox", False, str(error).removeprefix("there is no sandbox: "))]
    sensors = [
        Part(f"{sensor} sensor", sensor not in failures, failures.get(sensor, "passed the self-test"))
        for sensor in get_args(Sensor)
    ]
    return [Part("sandbox", True, "bubblewrap with the seccomp filter"), *sensors]


def _launcher(name: str) -> Part:
    found = shutil.which(name)
    return Part(
        name, found is not None, found or f"not found. Servers that start with it need {_LAUNCHERS[name]}", False
    )


def _extra(name: str) -> Part:
    module, purpose = _EXTRAS[name]
    found = bool(find_spec(module.partition(".")[0]) and find_spec(module))
    return Part(purpose, found, "installed" if found else f'needs the extra "toolvet[{name}]"', False)
