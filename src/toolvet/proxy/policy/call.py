"""The input and the output of the policy: a call, and the decision about it."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct, json

from toolvet.config.policy import Effect
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Json, Message

LOCAL_IDENTITY = "local"
"""The identity of a caller when neither the launcher nor a token gives one."""

CallSubject = Literal["tool", "resource", "prompt", "method", "server_request"]

SERVER_REQUESTS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}
_SUBJECT_AND_NAME_KEY: dict[str | None, tuple[CallSubject, str]] = {
    "tools/call": ("tool", "name"),
    "prompts/get": ("prompt", "name"),
    "resources/read": ("resource", "uri"),
    "resources/subscribe": ("resource", "uri"),
}
STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
"""Of two effects, the one with the higher number wins."""


class PolicyCall(Struct, frozen=True, dict=True):
    """A request that needs a rule. Its identity comes from the proxy, never from the message."""

    server: str
    subject: CallSubject
    name: str
    arguments: Json
    identity: str = LOCAL_IDENTITY
    claims: Json | None = None

    @classmethod
    def from_client_request(
        cls, request: Message, server: str, identity: str, claims: Json | None = None
    ) -> "PolicyCall":
        """Make the call for a client's request."""
        params = request.params
        if (subject_and_key := _SUBJECT_AND_NAME_KEY.get(request.method)) is None:
            return cls(server, "method", request.method or "", _without_meta(params), identity, claims)
        subject, name_key = subject_and_key
        arguments = {} if name_key == "uri" else request.arguments
        return cls(server, subject, str(params.get(name_key)), arguments, identity, claims)

    @classmethod
    def from_server_request(
        cls, method: str, params: Json, server: str, identity: str, claims: Json | None = None
    ) -> "PolicyCall":
        """Make the call for a server's own request. A method that the protocol does not define can match no rule."""
        name = SERVER_REQUESTS.get(method, f"{method} (unknown)")
        return cls(server, "server_request", name, _without_meta(params), identity, claims)

    @property
    def label(self) -> str:
        return f"{self.server}/{self.name}"

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for identical calls, whatever the order of their arguments."""
        return digest_of([self.server, self.subject, self.name, self.arguments])

    def variables(self) -> Json:
        """Return the values that a rule's condition can use."""
        tool = self.name if self.subject == "tool" else None
        return {
            "args": self.arguments,
            "server": self.server,
            "tool": tool,
            "name": self.name,
            "identity": self.identity,
            "claims": self.claims or {},
        }


class PolicyDecision(Struct, frozen=True):
    """Whether a call is allowed, held or denied, and why. `ground` names the check that decided."""

    effect: Effect
    ground: DecisionGround
    reason: str = ""
    rule: str | None = None
    approval: str | None = None
    reads_only: bool = False


def deny(ground: DecisionGround, reason: str, rule: str | None = None) -> PolicyDecision:
    return PolicyDecision("deny", ground, reason, rule)


def strictest(decisions: Iterable[PolicyDecision]) -> PolicyDecision:
    """Return the strictest decision, or the first of several equal ones. Deny beats ask, and ask beats allow."""
    return max(decisions, key=lambda decision: STRICTNESS[decision.effect])


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.encode(value, order="sorted")).hexdigest()


def _without_meta(params: Json) -> Json:
    return {key: value for key, value in params.items() if key != "_meta"}
