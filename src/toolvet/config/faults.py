"""Which faults the proxy injects. What each kind does, and which options it takes, is in `toolvet.faults`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from toolvet.config.section import Origin, Seconds, Section, ToolPattern


class Fault(Section):
    kind: str
    tools: tuple[ToolPattern, ...] = ()
    """All of them, if none is named."""
    probability: Annotated[float, Meta(ge=0, le=1)] = 1.0
    times: Annotated[int, Meta(ge=0)] | None = None
    """Stop after this many."""
    seconds: Seconds | None = None
    when: Literal["before", "after"] | None = None
    """Whether it strikes before the tool runs, or after."""
    message: str | None = None
    code: int | None = None
    status: Literal[429, 503] | None = None
    field: str | None = None
    to: str | None = None
    size_kb: Annotated[int, Meta(gt=0, le=100_000)] | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    origin: Origin = None
