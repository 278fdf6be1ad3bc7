"""Decide a call, waiting where needed for the tool list, an identical write or a person's approval.

An allowed read awaits nothing here: it is assessed, counted and sent.
"""

import asyncio
from time import monotonic

from msgspec import structs

from toolvet.conditions import ConditionError
from toolvet.policy.action import binding_of
from toolvet.policy.call import Call, Verdict, deny
from toolvet.policy.case import Case, Tool
from toolvet.policy.judge import Grant
from toolvet.policy.messages import contradiction
from toolvet.proxy.enforcement.desk import Desk, Passage
from toolvet.proxy.enforcement.hold import POLL_S, hold, note
from toolvet.proxy.enforcement.listing import Listing
from toolvet.trace.policy_events import Ground
from toolvet.wire import Context, Json, Message, Replied

_CHANGED = "its grant is void, because the tool, the policy or the probed state has changed since it was requested"
_UNDER_WAY = deny(Ground.SAFE_MODE, "the same write is still under way, and its outcome is not known yet")
_SECRET_BESIDE = deny(Ground.SECRET, "it holds a secret in a parameter other than its arguments")
_CHECKED_ELSEWHERE = frozenset({"name", "arguments", "requestState"})
_PROBE = Verdict("allow", Ground.APPROVAL, "the state probe of a call that needs approval")


class _ProbeError(Exception):
    pass


class Decider:
    """Assesses and admits the calls of one session."""

    def __init__(self, desk: Desk, listing: Listing) -> None:
        self._desk = desk
        self._office = desk.office
        self._listing = listing

    def at_once(self, call: Call, request: Message, context: Context) -> Case | None:
        """Assess a call without waiting. Returns None if the server's tool list must be fetched first."""
        tool = self._listing.known(call.name) if call.subject == "tool" else None
        return self._assess(call, request, context, tool) if tool or call.subject != "tool" else None

    async def afresh(self, call: Call, passage: Passage) -> Case:
        """Assess a call by the current policy and a freshly fetched declaration. Raises `ToolListError`."""
        request, context, _ = passage
        await self._office.keep_current()
        if call.subject != "tool":
            return self._assess(call, request, context, None)
        stop = self._office.judge.stop(call.server, self._desk.task(context), call.identity)
        found = stop or await self._listing.look_up(call.name, passage)
        if isinstance(found, Tool):
            return self._assess(call, request, context, found)
        return self._office.judge.assess(call, self._desk.task(context), None, found)

    async def of_server(self, passage: Passage) -> Case:
        """Assess and admit a server's own request, holding it if it needs approval."""
        request = passage.message
        call = Call.of_server(request.method or "", request.params, self._desk.server, self._desk.identity)
        return await self.clear(await self.afresh(call, passage), passage)

    async def clear(self, case: Case, passage: Passage) -> Case:
        """Admit a call after any wait that it needs. In the result, `allow` means that the call was admitted."""
        if case.writes and not case.facts.idempotent:
            case = await self._after_its_twin(case, passage)
        if case.verdict.effect == "ask" and not self._office.dry_run:
            return await self._with_approval(case, passage)
        return self.admitted(case)

    def admitted(self, case: Case, grant: Grant | None = None) -> Case:
        """Admit a call that is not denied. If admission fails, its decision becomes that denial."""
        if case.verdict.effect != "deny" and (refusal := self._office.judge.admit(case, grant)):
            case.verdict = structs.replace(refusal, approval=grant.id) if grant else refusal
        return case

    def _assess(self, call: Call, request: Message, context: Context, tool: Tool | None) -> Case:
        judge, refusal = self._office.judge, None
        if context.headers and tool and (problem := contradiction(request, context.headers, tool.declaration)):
            refusal = deny(Ground.MESSAGE, problem)
        elif call.subject != "server_request" and (beside := _beside_arguments(request)):
            refusal = _SECRET_BESIDE if judge.masker.holds_secret(beside) else None
        return judge.assess(call, self._desk.task(context), tool, refusal)

    async def _after_its_twin(self, case: Case, passage: Passage) -> Case:
        """Wait until an identical write has ended, since its outcome decides whether this one may pass.

        A client that has given up waiting for a write often sends it again.
        """
        journal, deadline = self._office.state.journal, monotonic() + self._desk.timeout_s
        while case.verdict.effect != "deny" and journal.has(case.task.id, "sending", case.call.digest):
            if refusal := self._office.judge.obstacle(case) or (_UNDER_WAY if monotonic() > deadline else None):
                return structs.replace(case, verdict=refusal)
            await asyncio.sleep(POLL_S / 5)
            await self._office.keep_current()
            case = self.at_once(case.call, passage.message, passage.context) or await self.afresh(case.call, passage)
        return case

    async def _with_approval(self, case: Case, passage: Passage) -> Case:
        """Hold a call for approval, and assess it again after the wait. Nobody is asked if it could not pass anyway."""
        approvals = self._office.state.approvals
        try:
            if case.call.subject != "server_request" and (obstacle := self._office.judge.obstacle(case)):
                return structs.replace(case, verdict=obstacle)
            binding = await self._binding(case, passage)
            answer = await hold(self._desk, passage, case, binding)
            if answer.effect == "deny" or answer.approval is None:
                return structs.replace(case, verdict=answer)
            case = await self.afresh(case.call, passage)
            if case.verdict.effect == "deny":
                return case
            if await self._binding(case, passage) != binding:
                approvals.void(answer.approval)
                case.verdict = Verdict("deny", Ground.APPROVAL, _CHANGED, answer.rule, answer.approval)
            else:
                case.verdict = answer
                self.admitted(case, Grant(answer.approval, binding))
        except _ProbeError as error:
            return structs.replace(case, verdict=deny(Ground.ERROR, f"its state probe failed: {error}"))
        if case.verdict.effect == "allow" or case.verdict.reason == _CHANGED:
            note(passage.context, approvals.get(answer.approval))
        return case

    async def _binding(self, case: Case, passage: Passage) -> str:
        probed = await self._probe(case, passage) if case.facts.state_probe else None
        return binding_of(case, self._office.judge.rulebook.version, probed)

    async def _probe(self, case: Case, passage: Passage) -> Json:
        judge = self._office.judge
        assert case.facts.state_probe
        try:
            call = judge.rulebook.derive(case.facts.state_probe, case.call)
        except ConditionError as error:
            raise _ProbeError(error) from None
        tool = self._listing.known(call.name) or await self._listing.look_up(call.name, passage)
        if isinstance(tool, Verdict):
            raise _ProbeError(f"{call.name}: {tool.reason}")
        if judge.writes(call, tool):
            raise _ProbeError(f"{call.name} is not known to be read-only")
        params = {"name": call.name, "arguments": call.arguments}
        outcome = await self._desk.ask_server(passage, "tools/call", params, _PROBE)
        if not isinstance(outcome, Replied) or outcome.message.failed or "content" not in outcome.message.result:
            raise _ProbeError(f"{call.name} gave no result")
        return {key: value for key, value in outcome.message.result.items() if key != "_meta"}


def _beside_arguments(request: Message) -> Json:
    """Return the parameters, other than the arguments, that must be checked for secrets.

    `requestState` is left out: it comes from the server, and may be a signed token.
    """
    params = request.params
    if params.keys() <= _CHECKED_ELSEWHERE:
        return {}
    return {key: params[key] for key in params.keys() - _CHECKED_ELSEWHERE}
