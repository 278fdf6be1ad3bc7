"""The faults that `--chaos` chooses from: common failures, and none that ends a session or runs a tool twice."""

from functools import cache

from toolvet.config.faults import Fault
from toolvet.core.wire import Outcome
from toolvet.proxy.faults.base import ChosenRequest, FaultKind
from toolvet.proxy.faults.catalogue import build_kind

WEIGHTS = {
    "latency": 5,
    "tool_error": 5,
    "rpc_error": 2,
    "http_error": 2,
    "timeout": 1,
    "lose_reply": 1,
    "truncate": 2,
    "garbage": 1,
    "partial_success": 1,
}


class Chaos(FaultKind, frozen=True):
    """Injects a fault of a random kind, chosen by `WEIGHTS`."""

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        over_http = chosen.context.headers is not None
        possible = [kind for kind in WEIGHTS if over_http or not _default_kind(kind).needs_http]
        [chosen.kind] = chosen.random.choices(possible, [WEIGHTS[kind] for kind in possible])
        return await _default_kind(chosen.kind).inject(chosen)


@cache
def _default_kind(kind: str) -> FaultKind:
    return build_kind(Fault(kind))
