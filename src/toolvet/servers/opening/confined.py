"""Start an approved server with only the access that its dossier lists.

The server may have behaved well in the audit only because it was being watched.
"""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec import structs

from toolvet.config import Config, Target
from toolvet.config.sandbox import SandboxSettings
from toolvet.config.variables import expand, expand_home
from toolvet.core.errors import ToolvetError
from toolvet.core.files import state_folder
from toolvet.core.process import Launcher
from toolvet.core.text import one_line
from toolvet.servers.opening.modes import ApprovedAccess
from toolvet.servers.pinning.development import is_in_development
from toolvet.servers.provenance import earlier_provenance, provenance

if TYPE_CHECKING:
    from toolvet.servers.sandbox.confined.refusal import Refusal
    from toolvet.servers.sandbox.confined.requests.gate import RequestGate

_REPEAT_AFTER_S = 1
_TOPICS = {"connection": "egress_refused", "operation": "operation_refused"}


def hold_to_approved_code(
    config: Config, target: Target, approved: ApprovedAccess, variant: str | None
) -> tuple[Target, ApprovedAccess]:
    """Return the target that runs the approved code. Raises `ToolvetError` if other code would run."""
    if target.command and is_in_development(config, target.name):
        return target, structs.replace(approved, code=None)
    # What a launcher would choose by itself does not matter where toolvet starts pinned code in its place.
    if not (target.command and approved.code and (approved.code.packages or approved.code.image)):
        _require_approved_package(target, approved)
    if approved.code is None or target.command is None:
        return target, approved
    from toolvet.servers.pinning.enforcement import PinnedServer

    try:
        server = PinnedServer(config, target, approved.code, is_confined=not approved.unconfined)
        command = server.approved_command(confined_data_folder(config, target.name, variant))
    except OSError as error:
        raise ToolvetError(f'server "{target.name}" cannot start: {_describe_failure(error)}') from None
    return structs.replace(target, command=command), approved


def _describe_failure(error: OSError) -> str:
    is_missing = isinstance(error, FileNotFoundError)
    return f'there is no program "{one_line(str(error.filename))}"' if is_missing else one_line(str(error), 500)


def _require_approved_package(target: Target, approved: ApprovedAccess) -> None:
    package = str(provenance(target))
    if approved.package not in (package, str(earlier_provenance(target))):
        raise ToolvetError(
            f'server "{target.name}" is blocked by toolvet policy: it is now {one_line(package)}, and '
            f"{one_line(approved.package)} was approved. It needs a new audit and a new approval"
        )


def confined_data_folder(config: Config, name: str, variant: str | None = None) -> Path:
    """Return the folder in which a confined server's own data is kept. Each upstream credential has its own."""
    project = hashlib.sha256(os.fsencode((config.path or config.folder).resolve())).hexdigest()[:24]
    return (
        state_folder()
        / "data"
        / project
        / f"server-{'+'.join(quote(part, safe='') for part in (name, variant) if part)}"
    )


def build_confined_launcher(
    config: Config, target: Target, approval: ApprovedAccess, workspace: Path, variant: str | None
) -> Launcher:
    from toolvet.servers.sandbox import ConfinedLauncher, Confinement, SandboxUnavailableError, require_sandbox

    try:
        require_sandbox()
    except SandboxUnavailableError as error:
        raise SandboxUnavailableError(
            f'{error.reason}\nTo run "{target.name}" with your own rights instead, list it under `policy.unconfined`.'
        ) from None
    needs, settings = approval.needs, config.server(target.name).sandbox or SandboxSettings()
    own_files = config.lock_path, config.data_folder, config.approvals_folder
    toolvet_paths = [path for path in (config.path, *config.sources, *own_files) if path]
    confinement = Confinement(
        workspace=workspace,
        has_workspace=needs.uses_folders,
        allow_named_paths=needs.uses_folders,
        write=tuple(map(Path, needs.writable)),
        data_folder=confined_data_folder(config, target.name, variant),
        own_data=tuple(map(Path, needs.own_data)),
        while_protecting=approval.while_protecting,
        read=tuple(config.folder / path for path in needs.read),
        programs=needs.programs,
        secrets=needs.secrets,
        hosts=needs.hosts,
        gate=_build_gate(config, target.name, approval),
        key_files=_files_with_settings(config, target.name),
        withheld_values=target.secrets,
        url=target.url,
        code=approval.code,
        image_archive=settings.image_archive(config.folder),
        limits=settings.limits,
        protected=tuple(toolvet_paths),
    )
    return ConfinedLauncher(confinement, _RefusalNotices(target.name, approval.notify))


def _build_gate(config: Config, name: str, approval: ApprovedAccess) -> "RequestGate | None":
    if approval.oversight is None or not approval.needs.hosts:
        return None
    from toolvet.servers.sandbox.confined.requests.gate import RequestGate

    return RequestGate(name, approval.oversight, config.server(name).services, config.folder)


def _files_with_settings(config: Config, name: str) -> list[Path]:
    env_file = config.server(name).env_file
    env_path = env_file and config.folder / expand_home(expand(env_file, config.variables()))
    return [path for path in (config.path, *config.sources, env_path) if path]


class _RefusalNotices:
    """Passes a server's refusals on to the trace and the user. A retry loop must not flood either."""

    def __init__(self, server: str, notify: Callable[[str, str], None]) -> None:
        self._server, self._notify = server, notify
        self._last: tuple[Refusal, float] | None = None

    def __call__(self, refusal: "Refusal") -> None:
        if self._last and self._last[0] == refusal and time.monotonic() - self._last[1] < _REPEAT_AFTER_S:
            return
        self._last = refusal, time.monotonic()
        topic = _TOPICS.get(refusal.kind, "access_refused")
        self._notify(topic, f'confinement of "{self._server}" {refusal}')
