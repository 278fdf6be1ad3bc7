"""pytest fixtures for a configured server.

pytest loads this module in every run, so it imports the rest of toolvet only when a fixture is used.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolvet.api.blocking import Project, Server

_MODES = ("live", "sandbox", "replay")
_MARKER = (
    "toolvet(name=None, mode=None, sandbox=None, transports=(), variants=(), faults=(), seed=0, "
    "policy=False, timeout_s=None): which server `toolvet_server` and `toolvet_url` reach, and how"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("toolvet")
    group.addoption("--toolvet-config", metavar="FILE", help="Default: toolvet.yaml in the root folder.")
    group.addoption("--toolvet-mode", choices=_MODES, help="The mode of tests whose marker names none.")
    group.addoption("--toolvet-record", action="store_true", help="Use the real servers, and replace the recordings.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("toolvet"):
        for key, fixture in (("transports", "toolvet_transport"), ("variants", "toolvet_variant")):
            if marker.kwargs.get(key) and fixture in metafunc.fixturenames:
                metafunc.parametrize(fixture, marker.kwargs[key])


@pytest.fixture
def toolvet_transport() -> str | None:
    return None


@pytest.fixture
def toolvet_variant() -> str | None:
    return None


@pytest.fixture
def toolvet_project(pytestconfig: pytest.Config) -> "Project":
    """The project of `toolvet.yaml` in pytest's root folder, or of `--toolvet-config`."""
    from toolvet.api.blocking import Project
    from toolvet.config.loading import own_file_in

    root = pytestconfig.rootpath
    return Project(pytestconfig.getoption("toolvet_config") or own_file_in(root) or root / "toolvet.yaml")


@pytest.fixture
def toolvet_server(
    request: pytest.FixtureRequest, toolvet_project: "Project", toolvet_transport: Any, toolvet_variant: str | None
) -> Iterator["Server"]:
    """A session with the server, started afresh for this test."""
    name, options = _connect_arguments(request, toolvet_variant)
    with toolvet_project.connect(name, transport=toolvet_transport, **options) as server:
        yield server


@pytest.fixture
def toolvet_url(
    request: pytest.FixtureRequest, toolvet_project: "Project", toolvet_variant: str | None
) -> Iterator[str]:
    """A URL at which your own client or agent reaches the server."""
    name, options = _connect_arguments(request, toolvet_variant)
    with toolvet_project.serve(name, **options) as url:
        yield url


def _connect_arguments(request: pytest.FixtureRequest, variant: str | None) -> tuple[str | None, dict[str, Any]]:
    """Return the server's name and the keyword arguments for `connect`, from the test's marker and pytest's options."""
    marker = request.node.get_closest_marker("toolvet")
    options = dict(marker.kwargs) if marker else {}
    name = marker.args[0] if marker and marker.args else options.pop("name", None)
    mode = _choose_mode(options.pop("mode", None), options.get("sandbox"), request.config.getoption("toolvet_mode"))
    options = {key: value for key, value in options.items() if key not in ("transports", "variants")} | {
        "variant": variant
    }
    recording = _recording_path(request)
    if request.config.getoption("toolvet_record"):
        recording.unlink(missing_ok=True)
        options["record"] = recording
    elif mode == "replay":
        if not recording.exists():
            pytest.fail(f"there is no recording {recording}. Run pytest with --toolvet-record.", pytrace=False)
        options["replay"] = recording
    return name, options | ({"sandbox": mode == "sandbox"} if mode in ("live", "sandbox") else {})


def _choose_mode(marked: str | None, sandbox: bool | None, default: str | None) -> str | None:
    """Return a test's mode. No `default` from the command line takes a test out of a sandbox that it asks for."""
    if marked not in (None, *_MODES):
        raise pytest.UsageError(f"there is no toolvet mode {marked!r}. Use one of: {', '.join(_MODES)}.")
    if marked in ("live", "sandbox") and sandbox is not None and sandbox != (marked == "sandbox"):
        raise pytest.UsageError(f"the marker's mode={marked!r} contradicts its sandbox={sandbox}. Leave one out.")
    return marked or ("sandbox" if sandbox and default == "live" else default)


def _recording_path(request: pytest.FixtureRequest) -> Path:
    test = re.sub(r"[^\w.-]+", "-", request.node.nodeid.partition("::")[2]).strip("-")
    return request.path.parent / "recordings" / request.path.stem / f"{test}.jsonl"
