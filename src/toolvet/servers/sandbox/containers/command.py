"""Read a `docker run` or `podman run` command. An option that the sandbox cannot honour is refused, never dropped."""

import posixpath
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from toolvet.config.env_files import runner_variables
from toolvet.config.variables import expand_home
from toolvet.core.errors import UsageError
from toolvet.core.package_runners import RunnerCommand, RunnerOption, parse_runner_command
from toolvet.core.places import absolute, contains_shared_folder, is_private_name, is_system
from toolvet.core.process import Command
from toolvet.core.text import one_line

_HONOURED = (
    *("-e", "--env", "--env-file", "-v", "--volume", "--mount", "--tmpfs", "-w", "--workdir", "--entrypoint"),
    *("-p", "--publish", "--pull", "--platform"),
)
# These concern the engine's own records, or ask for limits that the sandbox has anyway.
_WITHOUT_EFFECT = (
    *("--rm", "--init", "--interactive", "--tty", "--quiet", "--name", "-l", "--label", "-h", "--hostname", "-a"),
    *("--attach", "--log-driver", "--log-opt", "--sig-proxy", "--stop-signal", "--stop-timeout", "--no-healthcheck"),
    *(
        "--read-only",
        "--cap-drop",
        "-u",
        "--user",
        "-m",
        "--memory",
        "--cpus",
        "--pids-limit",
        "--shm-size",
        "--expose",
    ),
)
_WIDENING = (
    *("--privileged", "--cap-add", "--device", "--gpus", "--pid", "--ipc", "--uts", "--userns", "--cgroupns"),
    *("--security-opt", "--volumes-from", "--use-api-socket"),
)
_ARCHIVE_PREFIXES = ("oci-archive:", "docker-archive:")
_RESERVED_TARGETS = ("/", "/proc", "/sys", "/dev")


class Volume(NamedTuple):
    source: Path | None
    """The user's file or folder. None for a volume of the engine's, which starts as the image has it."""
    target: Path
    is_read_only: bool = False


class ContainerRequest(NamedTuple):
    """What a command asks of the engine."""

    engine: str
    image: str
    archive: Path | None
    """The file that holds the image, if the command names one in place of a reference."""
    entrypoint: str | None
    arguments: list[str]
    env: dict[str, str]
    workdir: str | None
    volumes: list[Volume]
    pull: str
    platform: str | None

    @property
    def runs(self) -> list[str]:
        """The image and any other entry point, with no path of this machine."""
        return [self.archive.name if self.archive else self.image, *filter(None, [self.entrypoint])]


def find_container(command: Command) -> ContainerRequest | None:
    """Return what the command runs in a container, if it does. Raises `UsageError` if the sandbox cannot do that."""
    engine, runner = Path(command.argv[0]).name, parse_runner_command(command.argv)
    if engine not in ("docker", "podman"):
        return None
    if runner is None or not runner.rest:
        raise UsageError(
            f"this `{engine}` command works through a daemon, which is outside toolvet's sandbox. "
            f"toolvet can stand in only for `{engine} run IMAGE`."
        )
    for option in runner.options:
        _require_supported(engine, option)
    image, *arguments = runner.rest
    is_archive = image.startswith(_ARCHIVE_PREFIXES)
    return ContainerRequest(
        engine=engine,
        image=image,
        archive=absolute(image.split(":")[1], command.cwd) if is_archive else None,
        entrypoint=_last(runner, "--entrypoint"),
        arguments=arguments,
        env=runner_variables(command.argv, command.cwd) | dict(_variables(runner, command)),
        workdir=_last(runner, "-w", "--workdir"),
        volumes=[*_volumes(runner, command.cwd)],
        pull=_last(runner, "--pull") or "missing",
        platform=_last(runner, "--platform"),
    )


def _last(runner: RunnerCommand, *names: str) -> str | None:
    return next(reversed(runner.values(*names)), None)


def _require_supported(engine: str, option: RunnerOption) -> None:
    name, value = option.name, option.value or ""
    if name in ("-p", "--publish") and len(set(ports := value.removesuffix("/tcp").split(":")[-2:])) != len(ports) - 1:
        problem = "cannot be honoured: the sandbox does not translate ports. Use one number twice, as in -p 8080:8080"
    elif (
        name in (*_HONOURED, *_WITHOUT_EFFECT)
        or not name.strip("-itq")
        or (name in ("--network", "--net") and value in ("host", "bridge", "none", "default"))
        or (name == "--security-opt" and value.startswith("no-new-privileges"))
    ):
        return
    elif name in _WIDENING:
        problem = "would give the server rights on this machine that no sandbox can hold back. Remove it"
    else:
        problem = "is not supported in toolvet's sandbox. Remove it"
    shown = name if name not in (*_WIDENING, "-p", "--publish", "--network", "--net") else shlex.join(option.words)
    raise UsageError(f"`{engine} run {one_line(shown)}` {problem}.")


def _variables(runner: RunnerCommand, command: Command) -> Iterator[tuple[str, str]]:
    for name, equals, value in (text.partition("=") for text in runner.values("-e", "--env")):
        if equals or name in command.env:
            yield name, value if equals else command.env[name]


def _volumes(runner: RunnerCommand, cwd: Path) -> Iterator[Volume]:
    for text in runner.values("-v", "--volume"):
        source, target, options, *_ = [*[""] * (":" not in text), *text.split(":"), ""]
        is_path = source.startswith(("/", ".", "~"))
        yield _volume(source if is_path else None, target, "ro" in options.split(","), cwd)
    for text in runner.values("--mount"):
        keys = {key: value for key, _, value in (part.partition("=") for part in text.split(","))}
        source = keys.get("source") or keys.get("src") or "."
        target = keys.get("target") or keys.get("dst") or keys.get("destination") or ""
        is_read_only = any(keys.get(key, "false") not in ("false", "0") for key in ("ro", "readonly"))
        yield _volume(source if keys.get("type") == "bind" else None, target, is_read_only, cwd)
    for text in runner.values("--tmpfs"):
        yield _volume(None, text.partition(":")[0], False, cwd)


def _volume(source: str | None, target: str, is_read_only: bool, cwd: Path) -> Volume:
    place = Path("/", posixpath.normpath(target).lstrip("/"))
    if not target.startswith("/") or str(place) in _RESERVED_TARGETS:
        raise UsageError(f'a volume cannot be mounted at "{one_line(target)}". Name an absolute path of its own.')
    if source is None:
        return Volume(None, place, is_read_only)
    path = absolute(expand_home(source), cwd)
    if path.suffix == ".sock" or path.is_socket():
        raise UsageError(
            f"the volume {path} is a socket, through which the server could act outside any sandbox. Remove it."
        )
    is_harmless = is_read_only and str(path) in ("/etc/localtime", "/etc/timezone")
    is_private = any(map(is_private_name, (*path.parts, *path.resolve().parts)))
    if not is_harmless and (contains_shared_folder(path) or is_system(path.resolve()) or is_private):
        raise UsageError(f"the volume {path} may hold private files. Mount a folder with only what the server needs.")
    return Volume(path, place, is_read_only)
