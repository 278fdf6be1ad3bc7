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

from toolvet.conditions import ConditionError
from toolvet.contract.replies import data_of
from toolvet.policy import budgets, safe_mode
from toolvet.policy.call import Call, Verdict, deny, strictest
from toolvet.policy.case import Case, Tool
from toolvet.policy.flow import FlowRules
from toolvet.policy.rulebook import Plan, Rulebook
from toolvet.policy.state import State
from toolvet.policy.state.journal import Compensation, WriteState
from toolvet.policy.state.tasks import Task
from toolvet.schema import UnusableSchema
from toolvet.text import one_line
from toolvet.trace import Masker
from toolvet.trace.policy_events import Ground
from toolvet.wire import Message, NotSent, Outcome, Replied, Unknown

_HOLDS_A_SECRET = deny(Ground.SECRET, "it holds a secret")
_GRANT_GONE = deny(Ground.APPROVAL, "its grant has expired, or another call has used it")


class Grant(NamedTuple):
    """A granted approval, and the hash of what the grant was bound to."""

    id: str
    binding: str


class Judge:
    """Decides calls by one version of the policy, and keeps the stored state up to date."""

    def __init__(
        self, rulebook: Rulebook, state: State, masker: Masker, on_safe_mode: Callable[[Task], object] = lambda _: None
    ) -> None:
        self.rulebook = rulebook
        self.policy = rulebook.policy
        self.state = state
        self.masker = masker
        self._on_safe_mode = on_safe_mode
        self._flow = FlowRules(self.policy.flow, masker) if self.policy.flow else None

    def stop(self, server: str, task: Task, identity: str) -> Verdict | None:
        """Return a denial that applies to every call of this task to this server, such as a suspension."""
        if task.closed or task.identity != identity:
            return deny(Ground.TASK, "its task is closed" if task.closed else "its task belongs to another identity")
        if suspension := self.state.suspensions.covering(server, task.id):
            return deny(Ground.SUSPENDED, str(suspension))
        return self.unapproved(server)

    def unapproved(self, server: str) -> Verdict | None:
        """Return a denial if the server lacks a required dossier approval, or if its approval was revoked."""
        endorsement = self.state.endorsements.get(server)
        if endorsement is None:
            required = server in self.policy.require_dossier
            return deny(Ground.DOSSIER, "no dossier of its server is approved") if required else None
        return deny(Ground.DOSSIER, "the approval of its server was revoked") if endorsement.revoked else None

    def assess(self, call: Call, task: Task, tool: Tool | None, refusal: Verdict | None = None) -> Case:
        """Decide a call without changing any state.

        `tool` is None if the call has no declaration. `refusal` is a denial that the caller has already found.
        """
        plan = self.rulebook.plan(call.server, call.subject, call.name, call.identity)
        verdict = (
            self.stop(call.server, task, call.identity)
            or refusal
            or self._faulty_arguments(call, tool, plan)
            or plan.clauses.decide(call)
        )
        case = Case(call, task, tool, plan.facts, _writes(call, tool, plan), verdict)
        if verdict.effect == "deny" or call.subject == "server_request":
            return case
        try:
            case.amounts = budgets.amounts_of(call, case.writes, plan, self.policy.budgets)
        except ConditionError as error:
            case.verdict = deny(Ground.ERROR, f"its cost could not be worked out: {error}", "budgets.sums")
        if self._flow and (advice := self._flow.advise(call, task, self.state.tasks.notes(task.id))):
            case.verdict = strictest([advice, case.verdict])
        return case

    def writes(self, call: Call, tool: Tool | None) -> bool:
        return _writes(call, tool, self.rulebook.plan(call.server, call.subject, call.name, call.identity))

    def obstacle(self, case: Case) -> Verdict | None:
        """Return a denial if a budget or safe mode stops this call, even with a grant. This may enter safe mode."""
        with self.state.storage.lock:
            return self._obstacle(case)

    def _obstacle(self, case: Case) -> Verdict | None:
        state = self.state
        if case.writes:
            self._noting_safe_mode(case.task, safe_mode.adopt_orphans(state, case.task.id))
        if overrun := budgets.overrun(case, self.policy.budgets, state.tasks, state.storage.clock()):
            self._noting_safe_mode(case.task, safe_mode.enter(state, case.task.id, "budget", overrun.reason))
            return overrun
        return safe_mode.objection(state, case) if case.writes else None

    def admit(self, case: Case, grant: Grant | None = None) -> Verdict | None:
        """Charge a call to its task and use its grant. Returns None if the call may be sent, and a denial if not."""
        state = self.state
        if case.call.subject == "server_request":
            return None if grant is None or state.approvals.use(*grant) else _GRANT_GONE
        with state.storage.lock:
            if obstacle := self._obstacle(case):
                return obstacle
            if case.amounts or grant:
                # One commit: a crash cannot spend the grant and leave no sign of the write.
                with state.storage.writing(durable=grant is not None):
                    if grant and not state.approvals.use(*grant):
                        return _GRANT_GONE
                    state.tasks.spend(case.task.id, case.amounts or {})
                    if case.writes:
                        case.write_id = state.journal.begin(case.task.id, case.call, case.call.digest, self.shown(case))
            state.tasks.count(case.task, 1)
        return None

    def refused(self, case: Case, verdict: Verdict) -> None:
        """Record that a call was refused. The task counts as active, and a refused write is journalled."""
        if verdict.ground is not Ground.TASK:
            self.state.tasks.count(case.task)
            if case.writes:
                self.state.journal.note_refusal(case.task.id, case.call, self.shown(case), verdict.reason)

    def settle(self, case: Case, outcome: Outcome) -> None:
        """Record the final outcome of an admitted call, as the server gave it."""
        if (write_id := case.write_id) is not None:
            case.write_id = None  # A task's result can be fetched many times.
            self._settle_write(case, write_id, outcome)

    def deliver(self, case: Case, reply: Message) -> None:
        """Record a reply that is about to reach the client, for the token budget and the flow rules."""
        if self.policy.budgets.result_tokens is not None:
            self.state.tasks.count(case.task, tokens=budgets.tokens_of(reply))
        if self._flow:
            self._flow.observe(case.call, reply, self.state.tasks.notes(case.task.id))

    def shown(self, case: Case) -> dict[str, object]:
        """Return the call's arguments with secrets masked, so that they can be stored and shown."""
        masked: dict[str, object] = self.masker.without_secrets(case.call.arguments)
        return masked

    def _faulty_arguments(self, call: Call, tool: Tool | None, plan: Plan) -> Verdict | None:
        try:
            if tool and (problem := tool.arguments.problem(call.arguments, bool(plan.facts.extra_arguments))):
                return deny(Ground.SCHEMA, f"its arguments do not fit the tool's schema: {problem}")
        except UnusableSchema as error:
            return deny(Ground.SCHEMA, f"the tool's schema cannot be used: {one_line(str(error))}")
        if plan.facts.secret_arguments or call.subject == "server_request":
            return None
        outgoing = call.name if call.subject == "resource" else call.arguments
        return _HOLDS_A_SECRET if self.masker.holds_secret(outgoing) else None

    def _settle_write(self, case: Case, write_id: int, outcome: Outcome) -> None:
        state, task = self.state, case.task
        with state.storage.lock:
            if isinstance(outcome, NotSent):
                state.journal.end(write_id, "not_sent", self.masker.text(outcome.detail))
            elif isinstance(outcome, Unknown):
                undo = self._compensation(case, None)
                entered = safe_mode.lose(state, task.id, write_id, self.masker.text(outcome.detail), undo)
                self._noting_safe_mode(task, entered)
            elif isinstance(outcome, Replied) and outcome.message.failed:
                said = one_line(self.masker.text(outcome.message.text))
                state.journal.end(write_id, "failed", said, self._compensation(case, None))
            elif isinstance(outcome, Replied):
                ending: WriteState = "prepared" if case.facts.prepares else "confirmed"
                state.journal.end(write_id, ending, "", self._compensation(case, outcome.message))
                safe_mode.confirm_repeat(state, case)

    def _compensation(self, case: Case, reply: Message | None) -> Compensation | None:
        """Build the call that undoes a write. Returns None if none is declared, or if it needs a missing result."""
        if declared := case.facts.compensation:
            with suppress(ConditionError):
                undo = self.rulebook.derive(declared, case.call, reply and data_of(reply))
                return Compensation(undo.name, self.masker.without_secrets(undo.arguments))
        return None

    def _noting_safe_mode(self, task: Task, entered: bool) -> None:
        if entered:
            self._on_safe_mode(self.state.tasks.get(task.id))


def _writes(call: Call, tool: Tool | None, plan: Plan) -> bool:
    if call.subject != "tool":
        return call.subject == "method"
    if plan.facts.read_only is not None:
        return not plan.facts.read_only
    return tool is None or not tool.only_reads
