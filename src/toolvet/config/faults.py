"""Which faults the proxy injects."""

from toolvet.config.section import Section


class Fault(Section):
    kind: str
    tools: tuple[str, ...] = ()
    probability: float = 1.0
    times: int | None = None
