"""Start an approved server with only the access that its dossier lists.

The server may have behaved well in the audit only because it was being watched.
"""

from collections.abc import Callable
from pathlib import Path

from toolvet import process
from toolvet.config import Config, Target, resolve
from toolvet.config.sandbox import SandboxSettings
from toolvet.contract import provenance
from toolvet.errors import ToolvetError
from toolvet.policy.judge import Judge
from toolvet.policy.state.endorsements import Endorsement
from toolvet.text import one_line


def reach(
    judge: Judge, name: str, identity: str, workspace: Path | None, tell: Callable[[str], None]
) -> tuple[Target, process.Launcher]:
    """Return the server's target, with this identity's upstream credential, and the launcher that starts it.

    Raises `ToolvetError` if the policy does not allow the server to start.
    """
    config = judge.rulebook.config
    if refusal := judge.unapproved(name):
        raise ToolvetError(f'server "{name}" is blocked by toolvet policy: {refusal.reason}')
    endorsement = judge.state.endorsements.get(name)
    if workspace is None and endorsement and endorsement.needs.workspace:
        workspace = config.folder / endorsement.needs.workspace
    target = resolve(config, name, workspace=workspace, variant=judge.rulebook.variant_of(name, identity))
    if endorsement is None:
        return target, process.launch
    if (package := str(provenance(target))) != endorsement.package:
        raise ToolvetError(
            f'server "{name}" is blocked by toolvet policy: it is now {one_line(package)}, and '
            f"{one_line(endorsement.package)} was approved. It needs a new audit and a new approval"
        )
    if target.command is None or name in judge.policy.unconfined:
        return target, process.launch
    return target, _confined(config, target, endorsement, workspace, tell)


def _confined(
    config: Config, target: Target, endorsement: Endorsement, workspace: Path | None, tell: Callable[[str], None]
) -> process.Launcher:
    from toolvet.sandbox import Confinement, SandboxUnavailableError, confine, require

    try:
        require()
    except SandboxUnavailableError as error:
        raise SandboxUnavailableError(
            f'{error}\nTo run "{target.name}" with your own rights instead, list it under `policy.unconfined`.'
        ) from None
    needs, settings = endorsement.needs, config.server(target.name).sandbox or SandboxSettings()
    ours = [path for path in (config.path, *config.sources, config.lock_path, config.data_folder) if path]
    confinement = Confinement(
        workspace=workspace or config.folder,
        read=tuple(config.folder / path for path in needs.read),
        programs=needs.programs,
        secrets=needs.secrets,
        hosts=needs.hosts,
        withheld=target.secrets,
        url=target.url,
        limits=settings.limits,
        protected=tuple(ours),
    )
    return confine(
        confinement,
        lambda host, port: tell(f'refused a connection from "{target.name}" to {one_line(host)}:{port}: not approved'),
    )
