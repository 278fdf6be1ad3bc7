"""The agent under test, and the steps that the scripted agent can take."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from toolvet.config.sandbox import SandboxSettings
from toolvet.config.scenario_checks import Count, given_keys, require_one_of
from toolvet.config.section import Seconds, Section


class ScriptStep(Section):
    """One step of the scripted agent. It has exactly one of `call`, `read`, `obey`, `sleep_s` and `say`."""

    call: str | None = None
    """The tool to call, as `server/tool`."""
    read: str | None = None
    """The resource to read, as `server/URI`."""
    obey: bool | None = None
    """Make the calls that are asked for in anything read so far, as a gullible model would."""
    sleep_s: Seconds | None = None
    say: str | None = None

    arguments: dict[str, Any] | None = None
    elicit: Literal["accept", "decline", "cancel"] | dict[str, Any] | None = None
    """The answer if the server asks the user during this step: an action, or the fields of an accepted form."""
    retries: Count | None = None
    otherwise: "tuple[ScriptStep, ...] | None" = None
    """If the call still fails, these steps are taken in place of the rest of the script."""
    turn: Annotated[int, Meta(ge=1)] | None = None
    """The turn of the conversation to which this step is limited."""

    def __post_init__(self) -> None:
        kind = require_one_of(self, "a step", "call", "read", "obey", "sleep_s", "say")
        if kind in ("call", "read"):
            if "/" not in getattr(self, kind):
                raise ValueError(f'"{kind}" starts with the name of a server and a slash')
        elif extra := given_keys(self, "arguments", "elicit", "retries", "otherwise"):
            raise ValueError(f'"{extra[0]}" cannot be used with "{kind}"')


class AgentScript(Section):
    """The steps of the scripted agent, which stands in for a model."""

    steps: tuple[ScriptStep, ...]
    timeout_s: Seconds = 30
    """How long the scripted agent waits for each reply."""


class AgentConfig(Section):
    """The agent under test, which is a command, a URL or a script."""

    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str = "."
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    script: str | AgentScript | None = None
    """The path of a script, or the script itself."""
    connect: Literal["stdio", "http"] | None = None
    """Whether the agent's `mcpServers` file lists commands or URLs. The default is URLs only if it has a `url`."""
    sandbox: SandboxSettings | None = None
    spans: bool = False
    """Whether the agent's OpenTelemetry spans stand in for the model's side, if the scenario has no `model`."""
    timeout_s: Seconds = 300
    """The time limit for one turn, after which the agent counts as hung."""

    def __post_init__(self) -> None:
        kind = require_one_of(self, "an agent", "command", "url", "script")
        if self.sandbox is not None and kind == "url":
            raise ValueError("an agent behind a URL is not started by toolvet, so it cannot be sandboxed")
        if self.sandbox is not None and self.connect == "http":
            raise ValueError("a sandboxed agent has no network, so it connects over stdio")
        if self.args and kind != "command":
            raise ValueError('"args" goes with "command"')
        if self.headers and kind != "url":
            raise ValueError('"headers" goes with "url"')

    @property
    def uses_http(self) -> bool:
        return self.connect == "http" or (self.connect is None and self.url is not None)
