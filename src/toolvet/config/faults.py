"""The `faults` section, which lists faults for the proxy to inject. `proxy.faults` implements each kind."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from toolvet.config.section import Origin, Seconds, Section, ToolPattern


class Fault(Section):
    """One fault to inject. Its `kind` decides which of the options from `seconds` on apply."""

    kind: str
    tools: tuple[ToolPattern, ...] = ()
    """The tools whose calls get the fault. By default, all tools."""
    probability: Annotated[float, Meta(ge=0, le=1)] = 1.0
    times: Annotated[int, Meta(ge=0)] | None = None
    """The greatest number of times that the fault is injected."""
    seconds: Seconds | None = None
    when: Literal["before", "after"] | None = None
    """Whether the fault is injected before or after the tool runs."""
    message: str | None = None
    code: int | None = None
    status: Literal[429, 503] | None = None
    field: str | None = None
    to: str | None = None
    size_kb: Annotated[int, Meta(gt=0, le=100_000)] | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    origin: Origin = None
