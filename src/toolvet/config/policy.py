"""The `policy` section, which says what the proxy allows. A call that no rule allows is denied."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Annotated, Any, Literal

from msgspec import Meta, field, structs

from toolvet.config.flow import FlowSettings
from toolvet.config.section import Seconds, Section, ToolPattern, matches_tool

Effect = Literal["allow", "ask", "deny"]
ServerRequest = Literal["sampling", "elicitation", "roots"]
Limit = Annotated[int, Meta(ge=0)]
Name = Annotated[str, Meta(min_length=1)]
Patterns = Annotated[tuple[Name, ...], Meta(min_length=1)]
ToolPatterns = Annotated[tuple[ToolPattern, ...], Meta(min_length=1)]

CALL_VARIABLES = ("args", "server", "tool", "name", "identity", "claims")
"""The variables that a rule's `when` and a sum's `of` can use."""
APPROVER_VARIABLES = ("identity", "claims")
"""The variables that `approvers_when` can use."""
DERIVED_CALL_VARIABLES = ("args", "result")
"""The variables that the arguments of a `state_probe` or a `compensation` can use."""


def _check_expression(source: str, variables: Collection[str] = CALL_VARIABLES) -> None:
    from toolvet.core.conditions import Expression

    Expression(re.sub(r"\$\{[^}]*\}", "0", source), variables)


def _check_unique(label: str, ids: list[str]) -> None:
    for repeated, times in Counter(ids).items():
        if times > 1:
            raise ValueError(f'{times} {label} have the id "{repeated}". Give each its own.')


class PolicyRule(Section, kw_only=True):
    """A rule that allows, asks about or denies calls. Deny overrides ask, and ask overrides allow, in any order."""

    id: Name | None = None
    """The rule's name in decisions. By default it is made from the rule's position, as in "rule-3"."""
    effect: Effect
    servers: Patterns | None = None
    """Alone, selects every tool, resource and prompt of these servers. Beside other selectors, narrows them."""
    tools: ToolPatterns | None = None
    resources: ToolPatterns | None = None
    """Patterns of the form "SERVER/URI", or a URI alone to match on any server."""
    prompts: ToolPatterns | None = None
    methods: Patterns | None = None
    """Request methods that the protocol does not define."""
    server_requests: Annotated[tuple[ServerRequest, ...], Meta(min_length=1)] | None = None
    identities: Patterns | None = None
    when: str | None = None
    reads_only: bool = False
    """Whether the server may send only reads to its services during a call that this rule lets through."""
    reason: str | None = None
    """An explanation that is shown to a refused caller, and to the person who is asked for approval."""

    def __post_init__(self) -> None:
        if not (self.servers or self.tools or self.resources or self.prompts or self.methods or self.server_requests):
            raise ValueError(
                "a rule must say what it is about: give tools, resources, prompts, servers, methods or "
                'server_requests. For every tool, write tools: ["*/*"].'
            )
        if self.reads_only and self.effect == "deny":
            raise ValueError("`reads_only` limits what a rule lets through, so it needs the effect allow or ask")
        if self.when is not None:
            _check_expression(self.when)


class DerivedCall(Section):
    """A call to another tool of the same server. Each argument is a CEL expression."""

    tool: Name
    arguments: dict[str, str] = {}

    def __post_init__(self) -> None:
        for source in self.arguments.values():
            _check_expression(source, DERIVED_CALL_VARIABLES)


class ToolSettings(Section):
    """What the user declares about some tools. It overrides the tools' own annotations."""

    read_only: bool | None = None
    idempotent: bool | None = None
    """Whether a write whose outcome is unknown may be repeated."""
    prepares: bool | None = None
    """Whether the tool only makes a draft. A task's hand-over lists such a write as prepared."""
    extra_arguments: bool | None = None
    """Whether to accept arguments that the tool's schema does not mention."""
    secret_arguments: bool | None = None
    """Whether to let secrets through in arguments, for a tool whose job is to receive them."""
    state_probe: DerivedCall | None = None
    """A read-only call whose result must not change between the request for approval and the use of the grant."""
    compensation: DerivedCall | None = None
    """The call that undoes a call of this tool. It is sent only when a person asks for it."""


class SumBudget(Section):
    """A budget on the total of the expression `of` over a task's calls of some tools, such as refunded amounts."""

    id: Name
    tools: ToolPatterns
    of: str
    max: Annotated[float, Meta(ge=0)]

    def __post_init__(self) -> None:
        _check_expression(self.of)


class Budgets(Section):
    """The limits that apply to each task."""

    calls: Limit | None = None
    writes: Limit | None = None
    seconds: Seconds | None = None
    result_tokens: Limit | None = None
    repeats: Annotated[int, Meta(ge=1)] | None = None
    """How often one tool may be called with the same arguments."""
    sums: tuple[SumBudget, ...] = ()

    def __post_init__(self) -> None:
        _check_unique("sums", [total.id for total in self.sums])


class ApprovalSettings(Section):
    """How long a held call waits for approval, when its request expires, who is notified and who may answer."""

    wait_s: Annotated[float, Meta(ge=0)] = 20
    """How long a call is held. Many hosts give up on a call after 60 seconds, and the tool needs the rest."""
    expires_s: Seconds = 600
    webhooks: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """A command that receives each approval request and each hand-over as JSON on its standard input."""
    approvers: tuple[Name, ...] = ()
    """Patterns for the identities that may grant. By default the user of this machine may, and nobody over HTTP."""
    approvers_when: str | None = None
    """A condition on `identity` and `claims` that makes further callers approvers."""
    self_approval: bool | None = None
    """Whether someone may grant their own call. By default they may only if no approvers are named."""
    task_grant_s: Annotated[float, Meta(ge=0, le=1e9)] = 86_400
    """The longest that a grant for the rest of a task lasts. With 0, every grant is for one call."""

    def __post_init__(self) -> None:
        if self.approvers_when is not None:
            if "${" in self.approvers_when:
                raise ValueError("`approvers_when` cannot hold a ${variable}")
            _check_expression(self.approvers_when, APPROVER_VARIABLES)


class ReplySettings(Section):
    """What the proxy checks and masks in a server's replies."""

    check_shape: bool = False
    max_bytes: Annotated[int, Meta(gt=0)] | None = None
    mask_secrets: bool = False


class JwtSettings(Section):
    """How the HTTP proxy verifies the JWTs that identify its callers."""

    issuer: Name
    audience: Name
    keys: Name
    """The issuer's public keys: the URL of a JWK set, or a file with such a set or with one key in PEM."""
    identity_claim: Name = "sub"
    keys_refresh_s: Annotated[float, Meta(ge=1)] = 300
    """How often keys at a URL are fetched, and so how soon a withdrawn key stops working."""
    scopes: tuple[Annotated[str, Meta(pattern=r"^[!#-\[\]-~]+$", description="one scope, with no space")], ...] = ()
    """The scopes that a host is told to ask for. A token must have them all."""
    public_url: Name | None = None
    """The address at which hosts reach the proxy. A token may name it, or the server's URL, as its audience."""


class IdentitySettings(Section):
    """Settings for one caller's identity."""

    variants: dict[str, str] = {}
    """For each server, the variant that holds this identity's upstream credential."""


class PolicyExample(Section, kw_only=True):
    """A call and the decision that the user expects, for `policy check`."""

    tool: Name | None = None
    resource: Name | None = None
    prompt: Name | None = None
    arguments: dict[str, Any] = {}
    identity: Name | None = None
    claims: dict[str, Any] = {}
    expect: Effect
    rule: Name | None = None

    def __post_init__(self) -> None:
        subjects = [subject for subject in (self.tool, self.resource, self.prompt) if subject]
        if len(subjects) != 1 or "/" not in subjects[0]:
            raise ValueError("an example names one tool, resource or prompt, with its server: cases/search.")


class Policy(Section):
    rules: tuple[PolicyRule, ...] = ()
    tools: dict[ToolPattern, ToolSettings] = {}
    """What the user declares about tools, by pattern. If several patterns match, the last wins for each key."""
    flow: FlowSettings | None = None
    budgets: Budgets = field(default_factory=Budgets)
    approvals: ApprovalSettings = field(default_factory=ApprovalSettings)
    replies: ReplySettings = field(default_factory=ReplySettings)
    identities: dict[str, IdentitySettings] = {}
    jwt: JwtSettings | None = None
    require_dossier: tuple[str, ...] = ()
    """Servers that are refused until this user has approved a dossier for them."""
    unconfined: tuple[str, ...] = ()
    """Approved local servers that run outside the sandbox."""
    task_idle_s: Seconds = 3600
    """After this many seconds with no call, a task that was neither opened nor named explicitly is reset."""
    unknown_write_stops: Literal["task", "server"] = "task"
    """Whether a write of unknown outcome stops all of its task's writes, or only those to the same server."""
    unapproved_operations: Literal["refuse", "ask"] = "refuse"
    """Whether a confined server's request that its approval does not cover is refused, or held for a person."""
    refusal: Literal["result", "error"] = "result"
    examples: tuple[PolicyExample, ...] = ()
    ask_in_host: bool = False
    """Whether the person at the host is asked about a held call, if the host offers elicitation."""

    def __post_init__(self) -> None:
        _check_unique("rules", self.rule_ids())

    def tool_settings(self, server: str, tool: str) -> ToolSettings:
        """Merge the entries of `tools` that match a tool. For each key, the last match wins."""
        matching = [settings for pattern, settings in self.tools.items() if matches_tool([pattern], server, tool)]
        stated = (item for settings in matching for item in structs.asdict(settings).items())
        return ToolSettings(**{key: value for key, value in stated if value is not None})

    def rule_ids(self) -> list[str]:
        return [rule.id or f"rule-{number}" for number, rule in enumerate(self.rules, 1)]
