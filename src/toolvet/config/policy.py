"""What the proxy allows. Whatever no rule allows is denied."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from toolvet.config.flow import Flow
from toolvet.config.section import Seconds, Section, ToolPattern

Effect = Literal["allow", "ask", "deny"]
ServerRequest = Literal["sampling", "elicitation", "roots"]
Limit = Annotated[int, Meta(ge=0)]
Name = Annotated[str, Meta(min_length=1)]
Patterns = Annotated[tuple[Name, ...], Meta(min_length=1)]
ToolPatterns = Annotated[tuple[ToolPattern, ...], Meta(min_length=1)]

CALL_VARIABLES = ("args", "server", "tool", "name", "identity")
"""What `when` and `of` can use."""
UNDO_VARIABLES = ("args", "result")


def _check_expression(source: str, variables: Collection[str] = CALL_VARIABLES) -> None:
    from toolvet.conditions import Expression

    Expression(re.sub(r"\$\{[^}]*\}", "0", source), variables)


def _check_unique(what: str, ids: list[str]) -> None:
    for repeated, times in Counter(ids).items():
        if times > 1:
            raise ValueError(f'{times} {what} have the id "{repeated}". Give each its own.')


class Rule(Section, kw_only=True):
    """Deny beats ask beats allow, whatever their order."""

    id: Name | None = None
    """Its place in the list, as in "rule-3", unless given."""
    effect: Effect
    servers: Patterns | None = None
    """Alone: every tool, resource and prompt of these servers. With the keys below, it narrows them."""
    tools: ToolPatterns | None = None
    resources: ToolPatterns | None = None
    """As "SERVER/URI", or a URI alone for any server."""
    prompts: ToolPatterns | None = None
    methods: Patterns | None = None
    """Requests that the protocol does not define."""
    server_requests: Annotated[tuple[ServerRequest, ...], Meta(min_length=1)] | None = None
    identities: Patterns | None = None
    when: str | None = None
    reason: str | None = None
    """Told to the caller on a refusal, and to the person who is asked."""

    def __post_init__(self) -> None:
        if not (self.servers or self.tools or self.resources or self.prompts or self.methods or self.server_requests):
            raise ValueError(
                "a rule must say what it is about: give tools, resources, prompts, servers, methods or "
                'server_requests. For every tool, write tools: ["*/*"].'
            )
        if self.when is not None:
            _check_expression(self.when)


class DerivedCall(Section):
    """A call to another tool of the same server. Each argument is a CEL expression."""

    tool: Name
    arguments: dict[str, str] = {}

    def __post_init__(self) -> None:
        for source in self.arguments.values():
            _check_expression(source, UNDO_VARIABLES)


class ToolFacts(Section):
    """What the user vouches for about some tools. It outranks their annotations."""

    read_only: bool | None = None
    idempotent: bool | None = None
    """Whether a write whose outcome is unknown may be repeated."""
    prepares: bool | None = None
    """It only makes a draft, so a hand-over lists it as prepared."""
    extra_arguments: bool | None = None
    """Accept fields that the schema does not mention."""
    secret_arguments: bool | None = None
    """Let secrets through, for a tool whose job is to take them."""
    state_probe: DerivedCall | None = None
    """A read whose result must be the same when a grant is used as when it was asked for."""
    compensation: DerivedCall | None = None
    """The call that undoes this one. Only a person triggers it."""


class Sum(Section):
    id: Name
    tools: ToolPatterns
    of: str
    max: Annotated[float, Meta(ge=0)]

    def __post_init__(self) -> None:
        _check_expression(self.of)


class Budgets(Section):
    """For each task."""

    calls: Limit | None = None
    writes: Limit | None = None
    seconds: Seconds | None = None
    result_tokens: Limit | None = None
    repeats: Annotated[int, Meta(ge=1)] | None = None
    """How often one tool may be called with the same arguments."""
    sums: tuple[Sum, ...] = ()

    def __post_init__(self) -> None:
        _check_unique("sums", [total.id for total in self.sums])


class Approvals(Section):
    wait_s: Annotated[float, Meta(ge=0)] = 45
    expires_s: Seconds = 600
    webhooks: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """Told of each request and each hand-over, as JSON on its standard input."""


class Replies(Section):
    check_shape: bool = False
    max_bytes: Annotated[int, Meta(gt=0)] | None = None
    mask_secrets: bool = False


class Jwt(Section):
    issuer: Name
    audience: Name
    keys: Name
    """A file with the issuer's public keys: a JWK set, or one key in PEM."""
    identity_claim: Name = "sub"


class Identity(Section):
    variants: dict[str, str] = {}
    """For each server, the variant that holds this identity's upstream credential."""


class Example(Section, kw_only=True):
    """A call and the decision that the user expects, for `policy check`."""

    tool: Name | None = None
    resource: Name | None = None
    prompt: Name | None = None
    arguments: dict[str, Any] = {}
    identity: Name | None = None
    expect: Effect
    rule: Name | None = None

    def __post_init__(self) -> None:
        subjects = [subject for subject in (self.tool, self.resource, self.prompt) if subject]
        if len(subjects) != 1 or "/" not in subjects[0]:
            raise ValueError("an example names one tool, resource or prompt, with its server: cases/search.")


class Policy(Section):
    rules: tuple[Rule, ...] = ()
    tools: dict[ToolPattern, ToolFacts] = {}
    """Where several patterns cover a tool, the later one wins, key by key."""
    flow: Flow | None = None
    budgets: Budgets = field(default_factory=Budgets)
    approvals: Approvals = field(default_factory=Approvals)
    replies: Replies = field(default_factory=Replies)
    identities: dict[str, Identity] = {}
    jwt: Jwt | None = None
    require_dossier: tuple[str, ...] = ()
    """Servers that are refused until this user has approved a dossier for them."""
    unconfined: tuple[str, ...] = ()
    """Approved local servers that run outside the sandbox."""
    task_idle_s: Seconds = 3600
    """After this long with no call, a task that nobody opened or named starts afresh."""
    refusal: Literal["result", "error"] = "result"
    examples: tuple[Example, ...] = ()

    def __post_init__(self) -> None:
        _check_unique("rules", self.rule_ids())

    def rule_ids(self) -> list[str]:
        return [rule.id or f"rule-{number}" for number, rule in enumerate(self.rules, 1)]
