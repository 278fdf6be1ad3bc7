"""The faults that `--chaos` chooses from: common failures, and none that ends a session or runs a tool twice."""

from functools import cache

from toolvet.config.faults import Fault
from toolvet.faults.base import Hit, Injection
from toolvet.faults.catalogue import build
from toolvet.wire import Outcome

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


class Chaos(Injection, frozen=True):
    """Injects a fault of a random kind, chosen by `WEIGHTS`."""

    async def strike(self, hit: Hit) -> Outcome:
        over_http = hit.context.headers is not None
        possible = [kind for kind in WEIGHTS if over_http or not _built(kind).needs_http]
        [hit.kind] = hit.random.choices(possible, [WEIGHTS[kind] for kind in possible])
        return await _built(hit.kind).strike(hit)


@cache
def _built(kind: str) -> Injection:
    return build(Fault(kind))
