"""The `flow` section of a policy, which says where a task's data comes from and where it may go."""

from typing import Annotated, Literal

from msgspec import Meta

from toolvet.config.section import Section, ToolPattern


class Sink(Section, kw_only=True):
    """Sensitive tools whose calls the flow rules restrict.

    Without `destinations`, `links`, `wording` or `open`, every call is held once the task has read untrusted content.
    """

    id: str | None = None
    tools: Annotated[tuple[ToolPattern, ...], Meta(min_length=1)]
    effect: Literal["ask", "deny"] = "ask"
    destinations: tuple[str, ...] = ()
    """Arguments that name a recipient, an account, a URL or a target. Each value must come from a trusted source."""
    links: tuple[str, ...] = ()
    """Free-text arguments in which each link must come from a trusted source."""
    wording: tuple[str, ...] = ()
    """Free-text arguments that must not copy their wording from untrusted content."""
    open: bool = False
    """Whether outsiders can read what the tool is given. If so, private data must not be sent to it."""


class FlowSettings(Section):
    """The flow rules: which sources are untrusted, trusted or private, and which tools are sinks."""

    untrusted: tuple[ToolPattern, ...] = ()
    """Tools, resources and prompts whose replies outsiders can write."""
    trusted: tuple[ToolPattern, ...] = ()
    """Sources whose replies make the destinations in them trusted. A source that is also `untrusted` is not."""
    trusted_fields: tuple[str, ...] = ()
    """Fields whose values are trusted even in an untrusted reply."""
    known: tuple[str, ...] = ()
    """Destinations that are always trusted, such as `*@corp.example`."""
    private: tuple[ToolPattern, ...] = ()
    """Sources whose replies must not reach an `open` sink."""
    sinks: tuple[Sink, ...] = ()

    def __post_init__(self) -> None:
        if not self.sinks or not (self.untrusted or self.private):
            raise ValueError(
                "flow rules need `sinks`, and `untrusted` or `private` sources, or they would stop nothing"
            )
