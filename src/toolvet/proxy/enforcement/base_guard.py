"""Enforce the base policy where no policy of the project is enforced: it has none, or this is a dry run."""

from toolvet.config import Config
from toolvet.config.base_policy import BasePolicy
from toolvet.config.policy import Budgets
from toolvet.core.errors import UsageError
from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
from toolvet.proxy.enforcement.stages import build_stages
from toolvet.proxy.guard import Guard, SessionInfo, Stages
from toolvet.proxy.serve import Caller


class BasePolicyGuard(Guard):
    """Decides calls by the base policy. It identifies callers and starts servers as if there were no policy."""

    def __init__(self, shared: SharedEnforcement, caller: Caller | None) -> None:
        super().__init__(caller)
        self._shared = shared

    def stages(self, session: SessionInfo) -> Stages:
        return build_stages(self._shared, session)


def refuse_repeating_faults(config: Config, base: BasePolicy | None) -> None:
    """Raise `UsageError` if a fault would send a call again after the base policy has granted or counted it once."""
    counts_calls = base and (base.budgets != Budgets() or any(rule.effect == "ask" for rule in base.rules))
    if counts_calls and any(fault.kind == "duplicate_call" for fault in config.faults):
        raise UsageError(
            "the fault duplicate_call would take calls past the base policy's asks and budgets. "
            "Use it in a scenario, or with `toolvet mock`."
        )
