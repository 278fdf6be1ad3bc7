"""Start an approved server with only the access that its dossier lists.

The server may have behaved well in the audit only because it was being watched.
"""

from collections.abc import Callable
from pathlib import Path

from toolvet.config import Config, Target, resolve
from toolvet.config.sandbox import SandboxSettings
from toolvet.core import process
from toolvet.core.errors import ToolvetError
from toolvet.core.text import one_line
from toolvet.proxy.policy.engine import PolicyEngine
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.servers.provenance import provenance


def prepare_launch(
    engine: PolicyEngine, name: str, identity: str, workspace: Path | None, warn: Callable[[str], None]
) -> tuple[Target, process.Launcher]:
    """Return the server's target, with this identity's upstream credential, and the launcher that starts it.

    Raises `ToolvetError` if the policy does not allow the server to start.
    """
    config = engine.policy.config
    if denial := engine.check_dossier_approval(name):
        raise ToolvetError(f'server "{name}" is blocked by toolvet policy: {denial.reason}')
    approval = engine.state.dossier_approvals.get(name)
    if workspace is None and approval and approval.needs.workspace:
        workspace = config.folder / approval.needs.workspace
    target = resolve(config, name, workspace=workspace, variant=engine.policy.variant_of(name, identity))
    if approval is None:
        return target, process.launch
    if (package := str(provenance(target))) != approval.package:
        raise ToolvetError(
            f'server "{name}" is blocked by toolvet policy: it is now {one_line(package)}, and '
            f"{one_line(approval.package)} was approved. It needs a new audit and a new approval"
        )
    if target.command is None or name in engine.settings.unconfined:
        return target, process.launch
    return target, _build_confined_launcher(config, target, approval, workspace, warn)


def _build_confined_launcher(
    config: Config, target: Target, approval: DossierApproval, workspace: Path | None, warn: Callable[[str], None]
) -> process.Launcher:
    from toolvet.servers.sandbox import Confinement, SandboxUnavailableError, confine, require_sandbox

    try:
        require_sandbox()
    except SandboxUnavailableError as error:
        raise SandboxUnavailableError(
            f'{error}\nTo run "{target.name}" with your own rights instead, list it under `policy.unconfined`.'
        ) from None
    needs, settings = approval.needs, config.server(target.name).sandbox or SandboxSettings()
    toolvet_paths = [path for path in (config.path, *config.sources, config.lock_path, config.data_folder) if path]
    confinement = Confinement(
        workspace=workspace or config.folder,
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
        lambda host, port: warn(f'refused a connection from "{target.name}" to {one_line(host)}:{port}: not approved'),
    )
