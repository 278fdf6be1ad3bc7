"""pytest fixtures for a configured server.

pytest loads this module in every run, so it imports the rest of toolvet only when a fixture is used.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolvet.api.blocking import Project, Server

_MODES = ("live", "sandbox", "replay")
_SCOPES = ("function", "module")
_ANSWER_KINDS = ("elicitation", "sampling")
_MAX_STEM_BYTES = 255 - len(".jsonl")
_MARKER = (
    "toolvet(name=None, mode=None, sandbox=None, transports=(), variants=(), faults=(), seed=0, "
    "policy=False, timeout_s=None, elicitation=None, sampling=None, scope='function'): "
    "which server `toolvet_server` and `toolvet_url` reach, and how"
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
    """A session with the server. It is started afresh for this test, unless the marker has `scope="module"`."""
    name, options = _marker_arguments(request, toolvet_variant)
    with ExitStack() as stack:
        server: Server = _open(
            request, stack, toolvet_project.connect, name, options | {"transport": toolvet_transport}
        )
        server.answer(**{kind: options.get(kind) for kind in _ANSWER_KINDS})
        yield server


@pytest.fixture
def toolvet_url(
    request: pytest.FixtureRequest, toolvet_project: "Project", toolvet_variant: str | None
) -> Iterator[str]:
    """A URL at which your own client or agent reaches the server."""
    name, options = _marker_arguments(request, toolvet_variant)
    with ExitStack() as stack:  # A module's marker may give answers, which are for `toolvet_server` alone.
        yield _open(request, stack, toolvet_project.serve, name, options | dict.fromkeys(_ANSWER_KINDS))


@pytest.fixture(scope="module")
def _toolvet_shared() -> Iterator[tuple[ExitStack, dict[str, Any]]]:
    """The servers that the tests of a module share, by their settings, and the stack that ends them."""
    with ExitStack() as stack:
        yield stack, {}


def _marker_arguments(request: pytest.FixtureRequest, variant: str | None) -> tuple[str | None, dict[str, Any]]:
    """Return the server's name and the keywords of the test's marker."""
    marker = request.node.get_closest_marker("toolvet")
    options = dict(marker.kwargs) if marker else {}
    name = marker.args[0] if marker and marker.args else options.pop("name", None)
    options = {key: value for key, value in options.items() if key not in ("transports", "variants")}
    return name, options | {"variant": variant}


def _open(
    request: pytest.FixtureRequest,
    stack: ExitStack,
    connect: Callable[..., AbstractContextManager[Any]],
    name: str | None,
    options: dict[str, Any],
) -> Any:
    """Open the test's own server on the stack, or else give the one that its module shares."""
    options = dict(options)
    if (scope := options.pop("scope", "function")) not in _SCOPES:
        raise pytest.UsageError(f"there is no toolvet scope {scope!r}. Use one of: {', '.join(_SCOPES)}.")
    marked_mode = options.pop("mode", None)
    # Each test gives its own answers to a shared server, so only their kinds must agree.
    settings = {key: key in _ANSWER_KINDS or value for key, value in options.items() if value is not None}
    key = repr([connect.__name__, name, marked_mode, sorted(settings.items())])
    opened: dict[str, Any] = {}
    recording = request.node.nodeid.partition("::")[2]
    if scope == "module":
        stack, opened = request.getfixturevalue("_toolvet_shared")
        recording = f"shared-{zlib.crc32(key.encode()):08x}"
    if key not in opened:
        mode = _choose_mode(marked_mode, options.get("sandbox"), request.config.getoption("toolvet_mode"))
        opened[key] = stack.enter_context(connect(name, **options | _mode_options(request, mode, recording)))
    return opened[key]


def _mode_options(request: pytest.FixtureRequest, mode: str | None, recording_name: str) -> dict[str, Any]:
    """Return the keywords of `connect` that run the server in this mode, or record it."""
    options: dict[str, Any] = {"sandbox": mode == "sandbox"} if mode in ("live", "sandbox") else {}
    folder = request.path.parent / "recordings" / request.path.stem
    recording, *older = (folder / f"{stem}.jsonl" for stem in _recording_stems(recording_name))
    if request.config.getoption("toolvet_record"):
        recording.unlink(missing_ok=True)
        options["record"] = recording
    elif mode == "replay":
        recording = next((path for path in (recording, *older) if path.exists()), recording)
        if not recording.exists():
            pytest.fail(f"there is no recording {recording}. Run pytest with --toolvet-record.", pytrace=False)
        # Otherwise a test that expects an error would pass on the mock's own.
        options |= {"replay": recording, "strict_replay": True}
    return options


def _choose_mode(marked: str | None, sandbox: bool | None, default: str | None) -> str | None:
    """Return a test's mode. No `default` from the command line takes a test out of a sandbox that it asks for."""
    if marked not in (None, *_MODES):
        raise pytest.UsageError(f"there is no toolvet mode {marked!r}. Use one of: {', '.join(_MODES)}.")
    if marked in ("live", "sandbox") and sandbox is not None and sandbox != (marked == "sandbox"):
        raise pytest.UsageError(f"the marker's mode={marked!r} contradicts its sandbox={sandbox}. Leave one out.")
    return marked or ("sandbox" if sandbox and default == "live" else default)


def _recording_stems(name: str) -> list[str]:
    """Name a test's recording, and then the file in which version 1 kept it if that is another.

    A file's name may lose what tells two tests apart, as in `test[yes?]` and `test[yes!]`. It gets a checksum then.
    """
    plain = re.sub(r"[^\w.-]+", "-", name).strip("-")
    checked = f"{plain[:50]}-{zlib.crc32(name.encode()):08x}"
    if len(plain.encode()) > _MAX_STEM_BYTES:
        return [checked]
    return [plain] if re.fullmatch(r"[\w:-]+(\[[\w.-]*[\w.]\])?", name) else [checked, plain]
