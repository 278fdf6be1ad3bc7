"""Decide calls. The proxy, `policy explain` and `trace replay` all use this engine, in three steps.

    assess          checks suspensions, the schema, secrets, rules and flow rules. It changes nothing.
    admit           checks safe mode and spends the budgets and the grant, under one lock. It journals a write
                    before the write is sent.
    record_outcome  journals how the write ended.

Nothing here waits or touches a server. The caller must hold a call whose decision is `ask`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from toolvet.audit.dossier import Effect
from toolvet.core.conditions import ConditionError
from toolvet.core.schema import UnusableSchema
from toolvet.core.text import one_line
from toolvet.core.trace import Masker
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Message, NotSent, Outcome, Replied, Unknown
from toolvet.proxy.policy import budgets, safe_mode
from toolvet.proxy.policy.assessed_call import AssessedCall, PinnedTool
from toolvet.proxy.policy.call import PolicyCall, PolicyDecision, deny, strictest
from toolvet.proxy.policy.compiled import CallRules, CompiledPolicy
from toolvet.proxy.policy.flow import FlowRules
from toolvet.proxy.policy.reads_only import why_reads_only_fails
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.journal import Compensation, WriteState
from toolvet.proxy.policy.state.storage import TaskMeter
from toolvet.proxy.policy.state.tasks import Task
from toolvet.proxy.policy.writes import tool_may_write
from toolvet.proxy.sharing.trust import has_sandbox
from toolvet.servers.replies import extract_data

_SECRET_DENIAL = deny(DecisionGround.SECRET, "it holds a secret")
_UNQUOTED_ERROR = "its rule could not be evaluated. `toolvet policy explain` says why"
_UNUSABLE_GRANT_DENIAL = deny(DecisionGround.APPROVAL, "its grant has expired, or another call has used it")


class ApprovalGrant(NamedTuple):
    """A granted approval, and the hash of what the grant was bound to."""

    id: str
    binding: str


class PolicyEngine:
    """Decides calls by one version of the policy, and keeps the stored state up to date."""

    def __init__(
        self,
        policy: CompiledPolicy,
        state: PolicyState,
        masker: Masker,
        on_safe_mode: Callable[[Task], object] = lambda _: None,
    ) -> None:
        self.policy = policy
        self.settings = policy.settings
        self.state = state
        self.masker = masker
        self._on_safe_mode = on_safe_mode
        self._flow = FlowRules(self.settings.flow, masker) if self.settings.flow else None

    def check_access(self, server: str, task: Task, identity: str) -> PolicyDecision | None:
        """Return a denial that applies to every call of this task to this server, such as a suspension."""
        if task.closed or task.identity != identity:
            return deny(
                DecisionGround.TASK, "its task is closed" if task.closed else "its task belongs to another identity"
            )
        if suspension := self.state.suspensions.find(server, task.id):
            return deny(DecisionGround.SUSPENDED, str(suspension))
        return self.check_dossier_approval(server)

    def check_dossier_approval(self, server: str) -> PolicyDecision | None:
        """Return a denial if the server lacks a required dossier approval, or if its approval was revoked."""
        if self.policy.is_base_only:
            return None
        if refusal := self.state.dossier_approvals.why_refused(server):
            return deny(DecisionGround.DOSSIER, refusal)
        approval = self.state.dossier_approvals.get(server)
        if approval is None:
            required = server in self.settings.require_dossier
            return deny(DecisionGround.DOSSIER, "no dossier of its server is approved") if required else None
        return deny(DecisionGround.DOSSIER, "the approval of its server was revoked") if approval.revoked else None

    def assess(
        self, call: PolicyCall, task: Task, tool: PinnedTool | None, denial: PolicyDecision | None = None
    ) -> AssessedCall:
        """Decide a call without changing any state.

        `tool` is None if the call has no declaration. `denial` is one that the caller has already found.
        """
        rules = self.policy.rules_for(call.server, call.subject, call.name, call.identity)
        decision = (
            self.check_access(call.server, task, call.identity)
            or denial
            or self._check_arguments(call, tool, rules)
            or rules.matching.decide(call)
        )
        assessed = AssessedCall(call, task, tool, rules.facts, _is_write(call, tool, rules), decision)
        if decision.reads_only:
            self._limit_to_reads(assessed)
        if decision.ground is DecisionGround.ERROR and self.masker.hides_part_of(call.arguments):
            assessed.decision = structs.replace(decision, reason=_UNQUOTED_ERROR)
        if assessed.decision.effect == "deny" or call.subject == "server_request":
            return assessed
        try:
            assessed.amounts = budgets.compute_amounts(assessed, rules, self.policy)
        except ConditionError as error:
            detail = "" if self.masker.hides_part_of(call.arguments) else f": {error}"
            assessed.decision = deny(DecisionGround.ERROR, f"its cost could not be worked out{detail}", "budgets.sums")
        if self._flow and (flow_decision := self._flow.check(assessed, self.state.tasks.flow_record(task.id))):
            assessed.decision = strictest([flow_decision, assessed.decision])
        return assessed

    def is_write(self, call: PolicyCall, tool: PinnedTool | None) -> bool:
        return _is_write(call, tool, self.policy.rules_for(call.server, call.subject, call.name, call.identity))

    def check_limits(self, assessed: AssessedCall) -> PolicyDecision | None:
        """Return a denial if a budget or safe mode stops this call, even with a grant. This may enter safe mode."""
        with self.state.storage.lock:
            return self._check_limits(assessed, self.state.tasks.meter(assessed.task))

    def _check_limits(self, assessed: AssessedCall, meter: TaskMeter) -> PolicyDecision | None:
        state = self.state
        if assessed.is_write:
            self._report_safe_mode(assessed.task, safe_mode.record_orphaned_writes(state, assessed.task.id))
        if denial := budgets.check(assessed, self.policy, meter, state):
            self._report_safe_mode(assessed.task, safe_mode.enter(state, assessed.task.id, "budget", denial.reason))
            advice = safe_mode.how_to_resume(assessed.task.id, "budget", self.policy)
            return structs.replace(denial, reason=f"{denial.reason}. {advice}")
        stops_writes = assessed.is_write and not self.policy.is_base_only
        return safe_mode.check(state, assessed, self.policy) if stops_writes else None

    def admit(self, assessed: AssessedCall, grant: ApprovalGrant | None = None) -> PolicyDecision | None:
        """Charge a call to its task and use its grant. Returns None if the call may be sent, and a denial if not."""
        state = self.state
        if assessed.call.subject == "server_request":
            return None if grant is None or state.approvals.use(*grant) else _UNUSABLE_GRANT_DENIAL
        with state.storage.lock:
            meter = state.storage.meter(assessed.task.number)
            if denial := self._check_limits(assessed, meter):
                return denial
            if assessed.amounts or grant:
                # One commit: a crash cannot spend the grant and leave no sign of the write.
                with state.storage.transaction(durable=grant is not None):
                    if grant and not state.approvals.use(*grant):
                        return _UNUSABLE_GRANT_DENIAL
                    state.tasks.spend(assessed.task.id, assessed.amounts or {})
                    if assessed.is_write:
                        assessed.write_id = state.journal.begin(
                            assessed.task.id, assessed.call, assessed.call.digest, self.masked_arguments(assessed)
                        )
            state.tasks.advance_meter(assessed.task, meter, calls=1)
        return None

    def record_refusal(self, assessed: AssessedCall, decision: PolicyDecision) -> None:
        """Record that a call was refused. The task counts as active, and a refused write is journalled."""
        if decision.ground is not DecisionGround.TASK:
            self.state.tasks.add_usage(assessed.task)
            if assessed.is_write:
                self.state.journal.record_refusal(
                    assessed.task.id, assessed.call, self.masked_arguments(assessed), self.masker.text(decision.reason)
                )

    def record_outcome(self, assessed: AssessedCall, outcome: Outcome) -> None:
        """Record the final outcome of an admitted call, as the server gave it."""
        if (write_id := assessed.write_id) is not None:
            assessed.write_id = None  # A task's result can be fetched many times.
            try:
                self._record_write_outcome(assessed, write_id, outcome)
            except Exception:
                self.state.journal.abandon_open_writes()
                raise
            if assessed.outlived_its_proxy:
                safe_mode.leave_if_all_known(self.state, assessed.task.id)

    def record_reply(self, assessed: AssessedCall, reply: Message) -> None:
        """Record a reply that is about to reach the client, for the token budget and the flow rules."""
        if self.policy.budgets.result_tokens is not None:
            self.state.tasks.add_usage(assessed.task, tokens=budgets.estimate_tokens(reply))
        if self._flow:
            self._flow.record_reply(assessed.call, reply, self.state.tasks.flow_record(assessed.task.id))

    def masked_arguments(self, assessed: AssessedCall) -> dict[str, object]:
        """Return the call's arguments with secrets masked, so that they can be stored and shown."""
        masked: dict[str, object] = self.masker.without_secrets(assessed.call.arguments)
        return masked

    def _limit_to_reads(self, assessed: AssessedCall) -> None:
        """Mark a call as one that may only read, or deny it if that cannot be enforced."""
        server, tool = assessed.call.server, assessed.tool
        approval = self.state.dossier_approvals.get(server)
        needs = approval.needs if approval and has_sandbox() and not self.policy.is_base_only else None
        if problem := why_reads_only_fails(needs, server, self.settings):
            reason = f"its rule lets it only read, which cannot be enforced because {problem}"
            assessed.decision = deny(DecisionGround.DOSSIER, reason, assessed.decision.rule)
            return
        assessed.reads_only = True
        # The rule limits only requests, so a tool that may change something else still counts as a writer.
        if tool and tool.observation and tool.observation.effects == (Effect.NETWORK,):
            assessed.is_write = tool_may_write(assessed.facts, appears_read_only=True)

    def _check_arguments(self, call: PolicyCall, tool: PinnedTool | None, rules: CallRules) -> PolicyDecision | None:
        if self.policy.is_base_only:
            return None
        try:
            if tool and (
                problem := tool.argument_validator.find_problem(call.arguments, bool(rules.facts.extra_arguments))
            ):
                if self.masker.hides_part_of(call.arguments):
                    problem = tool.argument_validator.locate_problems(call.arguments) or problem
                return deny(DecisionGround.SCHEMA, f"its arguments do not fit the tool's schema: {problem}")
        except UnusableSchema as error:
            return deny(DecisionGround.SCHEMA, f"the tool's schema cannot be used: {one_line(str(error))}")
        if rules.facts.secret_arguments or call.subject == "server_request":
            return None
        outgoing = call.name if call.subject == "resource" else call.arguments
        return _SECRET_DENIAL if self.masker.holds_secret(outgoing) else None

    def _record_write_outcome(self, assessed: AssessedCall, write_id: int, outcome: Outcome) -> None:
        state, task = self.state, assessed.task
        with state.storage.lock:
            if isinstance(outcome, NotSent):
                state.journal.set_state(write_id, "not_sent", self.masker.text(outcome.detail))
            elif isinstance(outcome, Unknown):
                undo = self._build_compensation(assessed, None)
                entered = safe_mode.record_unknown_write(
                    state, task.id, write_id, self.masker.text(outcome.detail), undo
                )
                self._report_safe_mode(task, entered)
            elif isinstance(outcome, Replied) and outcome.message.failed:
                error_text = one_line(self.masker.text(outcome.message.text))
                state.journal.set_state(write_id, "failed", error_text, self._build_compensation(assessed, None))
            elif isinstance(outcome, Replied):
                write_state: WriteState = "prepared" if assessed.facts.prepares else "confirmed"
                state.journal.set_state(write_id, write_state, "", self._build_compensation(assessed, outcome.message))
                safe_mode.confirm_repeat(state, assessed)

    def _build_compensation(self, assessed: AssessedCall, reply: Message | None) -> Compensation | None:
        """Build the call that undoes a write. Returns None if none is declared, or if it needs a missing result."""
        if declared := assessed.facts.compensation:
            with suppress(ConditionError):
                undo = self.policy.derive_call(declared, assessed.call, reply and extract_data(reply))
                return Compensation(undo.name, self.masker.without_secrets(undo.arguments))
        return None

    def _report_safe_mode(self, task: Task, entered: bool) -> None:
        if entered and not self.policy.is_base_only:
            self._on_safe_mode(self.state.tasks.get(task.id))


def _is_write(call: PolicyCall, tool: PinnedTool | None, rules: CallRules) -> bool:
    if call.subject != "tool":
        return call.subject == "method"
    return tool_may_write(rules.facts, tool is not None and tool.appears_read_only)
