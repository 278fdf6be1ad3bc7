"""Tell the user when the lock would withhold what they have just approved."""

from toolvet.config import Config, known_secrets
from toolvet.core.errors import UsageError
from toolvet.core.text import count, one_line
from toolvet.core.trace import Masker
from toolvet.proxy.policy.pins import Pins, locked_servers
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval


def stale_lock_warning(config: Config, approval: DossierApproval) -> str | None:
    """Say what the proxy will withhold and what to run, or return None if the lock agrees with the approval.

    The approval does not rewrite the lock itself, because the team reviews and commits that file.
    """
    try:
        locked = locked_servers(config).get(approval.server)
    except UsageError as error:
        return f"The proxy cannot use the lock: {error}"
    pins = Pins(config, approval.server, Masker(known_secrets(config)), locked, approval)
    tools = [name for name, verdict in pins.check(approval.tools).items() if isinstance(verdict, str)]
    withheld = [f"{count(len(tools), 'tool')} ({one_line(', '.join(tools))})"] if tools else []
    withheld += ["the instructions"] if pins.instructions_mismatch(approval.instructions) else []
    if not withheld:
        return None
    return (
        f"The lock describes another release of this server. The proxy withholds {' and '.join(withheld)} "
        f"until you run `{pins.lock_command}`."
    )
