"""Decide a call, waiting where needed for the tool list, an identical write or a person's approval.

An allowed read awaits nothing here: it is assessed, counted and sent.
"""

import asyncio
from time import monotonic

from msgspec import structs

from toolvet.core.conditions import ConditionError
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Context, Json, Message, Replied
from toolvet.proxy.enforcement.hold import POLL_S, allowed_by, hold_for_approval, record_approval
from toolvet.proxy.enforcement.session_enforcement import PendingMessage, SessionEnforcement
from toolvet.proxy.enforcement.tool_list import ToolListCache
from toolvet.proxy.policy.assessed_call import AssessedCall, PinnedTool
from toolvet.proxy.policy.call import PolicyCall, PolicyDecision, deny
from toolvet.proxy.policy.engine import ApprovalGrant
from toolvet.proxy.policy.held_call import grant_binding, task_grant_binding
from toolvet.proxy.policy.messages import find_header_mismatch

_GRANT_VOID_REASON = (
    "its grant is void, because the tool, the policy or the probed state has changed since it was requested"
)
_IN_FLIGHT_DENIAL = deny(
    DecisionGround.SAFE_MODE, "the same write is still under way, and its outcome is not known yet"
)
_SECRET_PARAM_DENIAL = deny(DecisionGround.SECRET, "it holds a secret in a parameter other than its arguments")
_STARTED_UNCHECKED_DENIAL = deny(
    DecisionGround.DOSSIER,
    "its rule lets it only read, and its server was started before that could be enforced. Restart the proxy",
)
_CHECKED_ELSEWHERE = frozenset({"name", "arguments", "requestState"})
_STATE_PROBE_DECISION = PolicyDecision(
    "allow", DecisionGround.APPROVAL, "the state probe of a call that needs approval"
)


class _StateProbeError(Exception):
    pass


class CallDecider:
    """Assesses and admits the calls of one session."""

    def __init__(self, enforcement: SessionEnforcement, tool_list: ToolListCache) -> None:
        self._enforcement = enforcement
        self._shared = enforcement.shared
        self._tool_list = tool_list

    def assess_cached(self, call: PolicyCall, request: Message, context: Context) -> AssessedCall | None:
        """Assess a call without waiting. Returns None if the server's tool list must be fetched first."""
        tool = self._tool_list.get_cached(call.name) if call.subject == "tool" else None
        return self._assess(call, request, context, tool) if tool or call.subject != "tool" else None

    async def assess_fresh(self, call: PolicyCall, pending: PendingMessage) -> AssessedCall:
        """Assess a call by the current policy and a freshly fetched declaration. Raises `ToolListError`."""
        request, context, _ = pending
        await self._shared.reload_if_edited()
        if call.subject != "tool":
            return self._assess(call, request, context, None)
        denial = self._shared.engine.check_access(call.server, self._enforcement.current_task(context), call.identity)
        found = denial or await self._tool_list.look_up(call.name, pending)
        if isinstance(found, PinnedTool):
            return self._assess(call, request, context, found)
        return self._shared.engine.assess(call, self._enforcement.current_task(context), None, found)

    async def decide_server_request(self, pending: PendingMessage) -> AssessedCall:
        """Assess and admit a server's own request, holding it if it needs approval."""
        request = pending.message
        call = PolicyCall.from_server_request(
            request.method or "",
            request.params,
            self._enforcement.server,
            self._enforcement.identity,
            pending.context.claims,
        )
        return await self.wait_and_admit(await self.assess_fresh(call, pending), pending)

    async def wait_and_admit(self, assessed: AssessedCall, pending: PendingMessage) -> AssessedCall:
        """Admit a call after any wait that it needs. In the result, `allow` means that the call was admitted."""
        if not self._shared.mode.involves_people:
            return self.admit(assessed)
        deadline = monotonic() + self._enforcement.timeout_s
        while True:
            # One lock covers the test and the admission, or two proxies could each send the same write.
            with self._shared.state.storage.lock:
                must_wait = self._has_identical_write_in_flight(assessed)
                if not must_wait and assessed.decision.effect != "ask":
                    return self.admit(assessed)
            if not must_wait:
                return await self._wait_for_approval(assessed, pending)
            assessed = await self._assess_after_pause(assessed, pending, deadline)

    def admit(self, assessed: AssessedCall, grant: ApprovalGrant | None = None) -> AssessedCall:
        """Admit a call that is not denied. If admission fails, its decision becomes that denial."""
        if assessed.decision.effect != "deny" and (denial := self._shared.engine.admit(assessed, grant)):
            assessed.decision = structs.replace(denial, approval=grant.id) if grant else denial
        return assessed

    def _assess(self, call: PolicyCall, request: Message, context: Context, tool: PinnedTool | None) -> AssessedCall:
        engine, denial = self._shared.engine, None
        if context.headers and tool and (problem := find_header_mismatch(request, context.headers, tool.declaration)):
            denial = deny(DecisionGround.MESSAGE, problem)
        elif call.subject != "server_request" and (other_params := _other_params(request)):
            denial = _SECRET_PARAM_DENIAL if engine.masker.holds_secret(other_params) else None
        assessed = engine.assess(call, self._enforcement.current_task(context), tool, denial)
        if assessed.reads_only and call.server in self._shared.started_unchecked:
            assessed.decision = _STARTED_UNCHECKED_DENIAL
        return assessed

    def _has_identical_write_in_flight(self, assessed: AssessedCall) -> bool:
        """Whether a write must wait for an identical one, whose outcome decides whether this one may pass.

        A client that has given up waiting for a write often sends it again.
        """
        if not assessed.is_write or assessed.facts.idempotent or assessed.decision.effect == "deny":
            return False
        return self._shared.state.journal.has(assessed.task.id, "sending", assessed.call.digest)

    async def _assess_after_pause(
        self, assessed: AssessedCall, pending: PendingMessage, deadline: float
    ) -> AssessedCall:
        """Wait a moment and assess a call again. It is denied if it could not pass anyway, or has waited too long."""
        if denial := self._shared.engine.check_limits(assessed):
            return structs.replace(assessed, decision=denial)
        if monotonic() > deadline:
            return structs.replace(assessed, decision=_IN_FLIGHT_DENIAL)
        await asyncio.sleep(POLL_S / 5)
        await self._shared.reload_if_edited()
        cached = self.assess_cached(assessed.call, pending.message, pending.context)
        return cached or await self.assess_fresh(assessed.call, pending)

    async def _wait_for_approval(self, assessed: AssessedCall, pending: PendingMessage) -> AssessedCall:
        """Hold a call for approval, and assess it again after the wait. Nobody is asked if it could not pass anyway."""
        approvals = self._shared.state.approvals
        try:
            if assessed.call.subject != "server_request" and (denial := self._shared.engine.check_limits(assessed)):
                return structs.replace(assessed, decision=denial)
            if self._admit_by_task_grant(assessed, pending):
                return assessed
            binding = await self._compute_binding(assessed, pending)
            answer = await hold_for_approval(self._enforcement, pending, assessed, binding)
            if answer.effect == "deny" or answer.approval is None:
                return structs.replace(assessed, decision=answer)
            assessed = await self.assess_fresh(assessed.call, pending)
            if assessed.decision.effect == "deny" or self._admit_by_task_grant(assessed, pending):
                return assessed
            if approvals.get(answer.approval).for_task:  # It was taken back, or does not cover the call any more.
                return structs.replace(
                    assessed, decision=deny(DecisionGround.APPROVAL, _GRANT_VOID_REASON, answer.rule)
                )
            if is_void := await self._compute_binding(assessed, pending) != binding:
                approvals.expire(answer.approval)
                assessed.decision = PolicyDecision(
                    "deny", DecisionGround.APPROVAL, _GRANT_VOID_REASON, answer.rule, answer.approval
                )
            else:
                assessed.decision = answer
                self.admit(assessed, ApprovalGrant(answer.approval, binding))
        except _StateProbeError as error:
            return structs.replace(assessed, decision=deny(DecisionGround.ERROR, f"its state probe failed: {error}"))
        if assessed.decision.effect == "allow" or is_void:
            record_approval(pending.context, approvals.get(answer.approval))
        return assessed

    def _admit_by_task_grant(self, assessed: AssessedCall, pending: PendingMessage) -> bool:
        """Admit a call if its tool was granted for the rest of the task, and return whether there was such a grant."""
        binding = task_grant_binding(assessed, self._shared.engine)
        if binding is None or (grant := self._shared.state.approvals.find_task_grant(binding)) is None:
            return False
        assessed.decision = allowed_by(grant, assessed.decision.rule)
        record_approval(pending.context, grant)
        self.admit(assessed, ApprovalGrant(grant.id, binding))
        return True

    async def _compute_binding(self, assessed: AssessedCall, pending: PendingMessage) -> str:
        probed_state = await self._run_state_probe(assessed, pending) if assessed.facts.state_probe else None
        return grant_binding(assessed, self._shared.engine.policy.version, probed_state)

    async def _run_state_probe(self, assessed: AssessedCall, pending: PendingMessage) -> Json:
        engine = self._shared.engine
        assert assessed.facts.state_probe
        try:
            call = engine.policy.derive_call(assessed.facts.state_probe, assessed.call)
        except ConditionError as error:
            raise _StateProbeError(error) from None
        if (base := engine.policy.decide_by_base(call)).effect != "allow":
            raise _StateProbeError(f"{call.name}: {base.reason}")
        tool = self._tool_list.get_cached(call.name) or await self._tool_list.look_up(call.name, pending)
        if isinstance(tool, PolicyDecision):
            raise _StateProbeError(f"{call.name}: {tool.reason}")
        if engine.is_write(call, tool):
            raise _StateProbeError(f"{call.name} is not known to be read-only")
        params = {"name": call.name, "arguments": call.arguments}
        outcome = await self._enforcement.send_own_request(pending, "tools/call", params, _STATE_PROBE_DECISION)
        if not isinstance(outcome, Replied) or outcome.message.failed or "content" not in outcome.message.result:
            raise _StateProbeError(f"{call.name} gave no result")
        return {key: value for key, value in outcome.message.result.items() if key != "_meta"}


def _other_params(request: Message) -> Json:
    """Return the parameters, other than the arguments, that must be checked for secrets.

    `requestState` is left out: it comes from the server, and may be a signed token.
    """
    params = request.params
    if params.keys() <= _CHECKED_ELSEWHERE:
        return {}
    return {key: params[key] for key in params.keys() - _CHECKED_ELSEWHERE}
