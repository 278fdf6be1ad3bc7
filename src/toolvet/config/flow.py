"""Where a task's data comes from, and where it may go."""

from typing import Annotated, Literal

from msgspec import Meta

from toolvet.config.section import Section, ToolPattern


class Sink(Section, kw_only=True):
    """A sensitive tool. With none of the keys below, every call of it is held once untrusted content was read."""

    id: str | None = None
    tools: Annotated[tuple[ToolPattern, ...], Meta(min_length=1)]
    effect: Literal["ask", "deny"] = "ask"
    destinations: tuple[str, ...] = ()
    """Arguments that name a recipient, an account, a URL or a target. Each needs a trusted origin."""
    links: tuple[str, ...] = ()
    """Arguments of free text. Each link in them needs a trusted origin."""
    wording: tuple[str, ...] = ()
    """Arguments of free text that untrusted content may not dictate."""
    open: bool = False
    """Outsiders can read what it is given, so private data may not go there."""


class Flow(Section):
    untrusted: tuple[ToolPattern, ...] = ()
    """Tools, resources and prompts whose replies outsiders can write."""
    trusted: tuple[ToolPattern, ...] = ()
    """Those whose replies vouch for the destinations that they name. `untrusted` wins."""
    trusted_fields: tuple[str, ...] = ()
    """Fields of untrusted replies that vouch all the same."""
    known: tuple[str, ...] = ()
    """Destinations that are always trusted, such as `*@corp.example`."""
    private: tuple[ToolPattern, ...] = ()
    sinks: tuple[Sink, ...] = ()

    def __post_init__(self) -> None:
        if not self.sinks or not (self.untrusted or self.private):
            raise ValueError(
                "flow rules need `sinks`, and `untrusted` or `private` sources, or they would stop nothing"
            )
