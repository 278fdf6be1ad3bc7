"""The client's connection breaks. The client cannot tell whether the tool ran."""

from toolvet.faults.base import Hit, Injection
from toolvet.wire import Delivery, Outcome

_DROP = Delivery(disconnect=True)


class DropConnection(Injection, frozen=True):
    when: str = "after"

    async def strike(self, hit: Hit) -> Outcome:
        detail = f"the connection dropped {self.when} the tool ran"
        return hit.instead(detail, _DROP) if self.when == "before" else await hit.afterwards(detail, _DROP)
