"""Say who may answer a request for approval, and how far a grant may reach."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from msgspec import Struct

from toolvet.config.policy import APPROVER_VARIABLES, ApprovalSettings
from toolvet.core.conditions import Condition, ConditionError
from toolvet.core.process import login_name
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.proxy.policy.call import LOCAL_IDENTITY

if TYPE_CHECKING:
    from toolvet.proxy.policy.compiled import CompiledPolicy
    from toolvet.proxy.policy.state.approvals import HeldCall


class Answerer(Struct, frozen=True):
    """The person who answers a request: an authenticated caller, or the user of this machine."""

    identity: str
    claims: Json = {}
    is_local: bool = False
    is_scripted: bool = False
    """Whether this is a trial's stand-in for whoever the policy names."""

    @classmethod
    def local(cls) -> "Answerer":
        return cls(login_name(), is_local=True)


class ApproverTerms(Struct, frozen=True, omit_defaults=True):
    """Who may grant a request. It is stored with the request, so every way of answering obeys it."""

    names: tuple[str, ...] = ()
    when: str | None = None
    self_approval: bool = True

    @classmethod
    def of(cls, settings: ApprovalSettings) -> "ApproverTerms":
        names_anyone = bool(settings.approvers or settings.approvers_when)
        self_approval = not names_anyone if settings.self_approval is None else settings.self_approval
        return cls(settings.approvers, settings.approvers_when, self_approval)

    def names_as_approver(self, answerer: Answerer) -> bool:
        if answerer.is_scripted or any(fnmatchcase(answerer.identity, pattern) for pattern in self.names):
            return True
        try:
            return self.meets_condition(answerer)
        except ConditionError:
            return False

    def meets_condition(self, answerer: Answerer) -> bool:
        """Whether there is a condition, and it holds for this person. Raises `ConditionError`."""
        values = {"identity": answerer.identity, "claims": answerer.claims}
        return self.when is not None and Condition(self.when, APPROVER_VARIABLES).holds(values)


def why_cannot_grant(held: "HeldCall", answerer: Answerer) -> str | None:
    """Return the reason why this person may not grant the request, or None if they may."""
    terms, name = held.approvers, one_line(answerer.identity)
    if (terms.names or terms.when) and not terms.names_as_approver(answerer):
        return f'"{name}" is not among the approvers that the policy names'
    is_own = held.identity == answerer.identity or (answerer.is_local and held.identity == LOCAL_IDENTITY)
    if is_own and not terms.self_approval:
        return f'it is a call of "{name}", and the policy lets nobody approve their own'
    return None


def terms_for(policy: "CompiledPolicy", rule: str | None) -> ApproverTerms:
    """Return the terms for a rule's requests. Where a base policy sets any for its own rules, a project has no say."""
    own = ApproverTerms.of(policy.settings.approvals)
    if (source := policy.base and policy.base.sources.get(rule or "")) is None:
        return own
    candidates = ApproverTerms.of(source.approvals), *_base_terms(policy)
    return next((each for each in candidates if each != ApproverTerms()), own)


def why_no_approver(policy: "CompiledPolicy", answerer: Answerer) -> str | None:
    """Return the reason why neither the policy nor the base policy names this person, or None if one does."""
    all_terms, name = (ApproverTerms.of(policy.settings.approvals), *_base_terms(policy)), one_line(answerer.identity)
    if any(terms.names_as_approver(answerer) for terms in all_terms):
        return None
    if not any(terms.names or terms.when for terms in all_terms):
        return "the policy names no approvers, so requests can be answered only on the gateway's own machine"
    try:
        for terms in all_terms:
            terms.meets_condition(answerer)
    except ConditionError as error:
        return f'`approvers_when` could not be evaluated for "{name}": {error}'
    return f'"{name}" is named neither by `approvers` nor by `approvers_when`'


def _base_terms(policy: "CompiledPolicy") -> Iterator[ApproverTerms]:
    return (ApproverTerms.of(each.approvals) for each in (policy.base.files.values() if policy.base else ()))
