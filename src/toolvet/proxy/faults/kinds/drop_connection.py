"""The client's connection breaks. The client cannot tell whether the tool ran."""

from toolvet.core.wire import Delivery, Outcome
from toolvet.proxy.faults.base import ChosenRequest, FaultKind

_DISCONNECT = Delivery(disconnect=True)


class DropConnection(FaultKind, frozen=True):
    when: str = "after"

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        detail = f"the connection dropped {self.when} the tool ran"
        return (
            chosen.fail_before(detail, _DISCONNECT)
            if self.when == "before"
            else await chosen.fail_after(detail, _DISCONNECT)
        )
