"""Start an approved server with only the access that its dossier lists.

The server may have behaved well in the audit only because it was being watched.
"""

from pathlib import Path

from toolvet.config import Config, Target
from toolvet.config.sandbox import SandboxSettings
from toolvet.core.errors import ToolvetError
from toolvet.core.process import Launcher
from toolvet.core.text import one_line
from toolvet.servers.opening.modes import ApprovedAccess
from toolvet.servers.provenance import provenance


def require_approved_package(target: Target, approved: ApprovedAccess) -> None:
    if (package := str(provenance(target))) != approved.package:
        raise ToolvetError(
            f'server "{target.name}" is blocked by toolvet policy: it is now {one_line(package)}, and '
            f"{one_line(approved.package)} was approved. It needs a new audit and a new approval"
        )


def build_confined_launcher(config: Config, target: Target, approval: ApprovedAccess, workspace: Path) -> Launcher:
    from toolvet.servers.sandbox import Confinement, SandboxUnavailableError, confine, require_sandbox

    try:
        require_sandbox()
    except SandboxUnavailableError as error:
        raise SandboxUnavailableError(
            f'{error.reason}\nTo run "{target.name}" with your own rights instead, list it under `policy.unconfined`.'
        ) from None
    needs, settings = approval.needs, config.server(target.name).sandbox or SandboxSettings()
    toolvet_paths = [path for path in (config.path, *config.sources, config.lock_path, config.data_folder) if path]
    confinement = Confinement(
        workspace=workspace,
        read=tuple(config.folder / path for path in needs.read),
        programs=needs.programs,
        secrets=needs.secrets,
        hosts=needs.hosts,
        withheld_values=target.secrets,
        url=target.url,
        limits=settings.limits,
        protected=tuple(toolvet_paths),
    )
    return confine(
        confinement,
        lambda host, port: approval.warn(
            f'refused a connection from "{target.name}" to {one_line(host)}:{port}: not approved'
        ),
    )
