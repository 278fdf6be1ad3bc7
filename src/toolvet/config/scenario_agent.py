"""The agent under test, and the steps that the scripted agent can take."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from toolvet.config.sandbox import SandboxSettings
from toolvet.config.scenario_checks import Count, stated, the_one_of
from toolvet.config.section import Seconds, Section


class Step(Section):
    call: str | None = None
    """`server/tool`."""
    read: str | None = None
    """`server/URI` of a resource."""
    obey: bool | None = None
    """Make the calls that are asked for in anything read so far, as a gullible model would."""
    sleep_s: Seconds | None = None
    say: str | None = None

    arguments: dict[str, Any] | None = None
    retries: Count | None = None
    otherwise: "tuple[Step, ...] | None" = None
    """If the call still fails, these steps are taken in place of the rest of the script."""
    turn: Annotated[int, Meta(ge=1)] | None = None
    """Only in this turn of the conversation."""

    def __post_init__(self) -> None:
        kind = the_one_of(self, "a step", "call", "read", "obey", "sleep_s", "say")
        if kind in ("call", "read"):
            if "/" not in getattr(self, kind):
                raise ValueError(f'"{kind}" starts with the name of a server and a slash')
        elif extra := stated(self, "arguments", "retries", "otherwise"):
            raise ValueError(f'"{extra[0]}" has no meaning beside "{kind}"')


class Script(Section):
    steps: tuple[Step, ...]
    timeout_s: Seconds = 30
    """How long it waits for each reply."""


class Agent(Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str = "."
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    script: str | Script | None = None
    """The path of a script, or the script itself."""
    connect: Literal["stdio", "http"] | None = None
    """Whether its `mcpServers` file holds commands or URLs. Only an agent behind a URL gets URLs unasked."""
    sandbox: SandboxSettings | None = None
    timeout_s: Seconds = 300
    """For one turn. After that it counts as hung."""

    def __post_init__(self) -> None:
        kind = the_one_of(self, "an agent", "command", "url", "script")
        if self.sandbox is not None and kind == "url":
            raise ValueError("an agent behind a URL is not started by toolvet, so it cannot be sandboxed")
        if self.sandbox is not None and self.connect == "http":
            raise ValueError("a sandboxed agent has no network, so it connects over stdio")
        if self.args and kind != "command":
            raise ValueError('"args" goes with "command"')
        if self.headers and kind != "url":
            raise ValueError('"headers" goes with "url"')

    @property
    def over_http(self) -> bool:
        return self.connect == "http" or (self.connect is None and self.url is not None)
