"""Hold a server to the code that was approved, before each of its starts, and fetch that code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from toolvet.config import Config, Target
from toolvet.config.reproduce import command_line
from toolvet.config.sandbox import SandboxSettings
from toolvet.config.variables import expand_home
from toolvet.core.errors import ToolvetError
from toolvet.core.package_runners import parse_runner_command
from toolvet.core.places import absolute
from toolvet.core.process import Command
from toolvet.servers.pinning.changes import CodeChangedError, NotFetchedError
from toolvet.servers.pinning.local_code import LocalCode
from toolvet.servers.pinning.model import CodePin
from toolvet.servers.pinning.unconfined import command_from_download
from toolvet.servers.sandbox.containers.engine import Engine
from toolvet.servers.sandbox.containers.images import (
    ensure_image,
    fetch_pinned_image,
    find_pinned_image,
    pull_if_missing,
)
from toolvet.servers.sandbox.download import fetch_packages, find_pinned_download
from toolvet.servers.sandbox.launch_plan import LaunchPlan


class PinnedServer:
    """A local server, and the code that its approval allows."""

    def __init__(self, config: Config, target: Target, pin: CodePin, is_confined: bool) -> None:
        """Raises `FileNotFoundError` if the server's program does not exist."""
        assert target.command
        self._config, self._name, self._command, self._pin = config, target.name, target.command, pin
        self._settings = config.server(target.name).sandbox or SandboxSettings()
        self._is_confined = is_confined
        self._plan = LaunchPlan(target.command, target.command.cwd)

    def approved_command(self, data_folder: Path) -> Command:
        """Return the command that starts the approved code. Raises `ToolvetError` if that code is not here.

        A confined server keeps its command, because its launcher mounts the approved packages or image.
        """
        self._require_local_code()
        with self._explaining_cache_errors():
            if self._plan.request:
                download = find_pinned_download(self._plan, self._pin.packages)
                if not self._is_confined:
                    return command_from_download(self._command, self._plan, download, data_folder / "packages")
            elif self._pin.image and self._is_confined:
                find_pinned_image(self._pin.image)
            elif self._pin.image:
                return self._with_image(self._pin.image_source or self._pin.image)
        return self._command

    async def sync(self) -> bool:
        """Fetch the approved packages or image, unless they are here and intact. Return whether any were fetched."""
        self._require_local_code()
        pin, container = self._pin, self._plan.container_request
        if container and pin.image and not self._is_confined:
            engine = Engine(container.engine, container.platform)
            is_missing = engine.find(reference := pin.image_source or pin.image) is None
            await pull_if_missing(engine, reference)
            return is_missing
        with suppress(NotFetchedError, CodeChangedError):
            if self._plan.request:
                find_pinned_download(self._plan, pin.packages)
            elif pin.image:
                find_pinned_image(pin.image)
            return False
        try:
            if container and pin.image:
                archive = self._settings.image_archive(self._config.folder)
                await fetch_pinned_image(container, archive, pin.image, pin.image_source)
            else:
                await fetch_packages(self._plan, pin.packages, self._settings.limits if self._is_confined else None)
        except CodeChangedError as error:
            raise ToolvetError(
                f'the approved code of server "{self._name}" cannot be fetched: {error}.\nNothing was installed. '
                f"If the change is meant, {self._how_to_approve}."
            ) from None
        return True

    @property
    def _how_to_approve(self) -> str:
        download = ["--download"] * bool(self._plan.request)
        return f"run `{command_line(self._config, 'audit', self._name, *download)}` and approve the new dossier"

    def _require_local_code(self) -> None:
        readable = [absolute(expand_home(name), self._config.folder) for name in self._settings.read]
        if changes := LocalCode(self._plan, self._config.folder.absolute(), readable).describe_changes(self._pin):
            develop = command_line(self._config, "dossier", "develop", self._name)
            raise self._refusal(
                f"its code is not what was approved: {CodeChangedError(changes)}. Undo that, or "
                f"{self._how_to_approve}. If you are writing this server yourself, run `{develop}`"
            )

    @contextmanager
    def _explaining_cache_errors(self) -> Iterator[None]:
        sync = command_line(self._config, "sync", self._name)
        try:
            yield
        except NotFetchedError as error:
            raise self._refusal(f"{error}. Run `{sync}`") from None
        except CodeChangedError as error:
            raise self._refusal(
                f"its code was altered after toolvet fetched it: {error}. Find out what did that, and run `{sync}` to "
                "restore the approved code"
            ) from None

    def _refusal(self, reason: str) -> ToolvetError:
        return ToolvetError(f'server "{self._name}" is blocked by toolvet policy: {reason}')

    def _with_image(self, reference: str) -> Command:
        runner = parse_runner_command(argv := self._command.argv)
        assert runner
        return self._command._replace(argv=[*argv[: -len(runner.rest)], reference, *runner.rest[1:]])


async def fetch_unpinned(config: Config, target: Target) -> bool:
    """Fetch what a server that is being developed needs now. Return False if it needs nothing."""
    assert target.command
    plan, settings = (
        LaunchPlan(target.command, target.command.cwd),
        config.server(target.name).sandbox or SandboxSettings(),
    )
    if plan.request:
        await fetch_packages(plan, {}, settings.limits)
    elif plan.container_request:
        await ensure_image(plan.container_request, settings.image_archive(config.folder), may_pull=True)
    return bool(plan.request or plan.container_request)
