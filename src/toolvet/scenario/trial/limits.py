"""End a trial before the agent finishes: on a stop condition, on a cancel, or when its time is up.

This stage sits next to the agent. It holds back the reply to the call that ends a trial, so that the agent cannot make
another call before it is stopped.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from msgspec import structs

from toolvet.config.scenario_checks import CallMatch
from toolvet.core.errors import IncompleteError
from toolvet.core.trace.trial_events import TurnEnding, UserCancelled
from toolvet.core.wire import Cause, Context, Forward, Message, NotSent, Outcome, Replied
from toolvet.scenario.calls import AgentCall, is_call, is_success, may_write
from toolvet.scenario.matching import CannotJudge, matches
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.tool_lists import ToolListRecorder

CANCEL_REACTION_S = 0.25
"""The time that the agent gets to notice a cancel. A call that is already on its way is not held against it."""
BUDGET_GRACE_S = 5.0
"""The time after the policy's budget of seconds in which an agent may still read, and say how far it got."""


class StopReason(NamedTuple):
    """Why a turn was ended before the agent finished it."""

    ending: TurnEnding
    detail: str


class TrialLimits:
    """Enforces a trial's stop conditions, its time limits and its scripted cancel."""

    def __init__(self, trial: TrialContext, tool_lists: ToolListRecorder) -> None:
        self._trial = trial
        self._scenario = trial.scenario
        self._tool_lists = tool_lists
        self._call_count = 0
        self._started_at: float | None = None
        self._stop_reason: asyncio.Future[StopReason] = asyncio.get_running_loop().create_future()
        self._cancel_due: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._cancelled = asyncio.Event()
        self._agent_exited = asyncio.Event()

    def release_replies(self) -> None:
        """Let go of the replies that are held back. Call this once the agent has exited."""
        self._agent_exited.set()
        self._cancelled.set()

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        calls = [element for element in message.elements() if is_call(element)]
        if calls and not await self.count_calls(len(calls)):
            return NotSent(Cause.LIMIT, "the trial is over")
        outcome = await forward(message, context)
        for request in calls:
            await self.check_finished_call(context.server, request, outcome)
        return outcome

    @property
    def is_stopped(self) -> bool:
        return self._stop_reason.done()

    async def count_calls(self, number: int) -> bool:
        """Count further calls. If they are too many, stop the trial and return False."""
        self._call_count += number
        if self._call_count <= (limit := self._scenario.stop.after_calls):
            return True
        await self.stop(StopReason(TurnEnding.CUT_OFF, f"it made more than {limit:,} calls"))
        return False

    async def check_finished_call(self, server: str, request: Message, outcome: Outcome) -> None:
        """Stop or cancel the trial if the call asks for that, and return once the agent may have its reply."""
        cancel = self._scenario.cancel
        if self._matches(self._scenario.stop.on, server, request, outcome):
            await self.stop(StopReason(TurnEnding.STOPPED, "the stop condition was met"))
        elif cancel and self._matches(cancel.on, server, request, outcome):
            self._request_cancel()
            await self._cancelled.wait()

    async def wait_for_turn(self, turn: "asyncio.Future[Any]", interrupt: Callable[[], object]) -> StopReason | None:
        """Wait for the agent to finish its turn. If it must be stopped first, return the reason."""
        self._started_at = self._started_at or monotonic()
        left_s, timeout_reason = self._time_left(monotonic() - self._started_at)
        await asyncio.wait(
            [turn, self._stop_reason, self._cancel_due], timeout=left_s, return_when=asyncio.FIRST_COMPLETED
        )
        if self._stop_reason.done():
            return self._stop_reason.result()
        if turn.done():
            return None
        if self._cancel_due.done() or timeout_reason.ending is TurnEnding.CANCELLED:
            return await self._cancel(interrupt, turn)
        return timeout_reason

    def _time_left(self, spent_s: float) -> tuple[float, StopReason]:
        """The seconds until the nearest time limit, and the reason to give when that limit is reached."""
        scenario = self._scenario
        deadlines = [
            (scenario.agent.timeout_s, StopReason(TurnEnding.HUNG, f"no answer within {scenario.agent.timeout_s:g} s"))
        ]
        if (budget_s := scenario.budgets.seconds) is not None:
            deadlines.append(
                (budget_s - spent_s, StopReason(TurnEnding.CUT_OFF, f"it used up its budget of {budget_s:g} s"))
            )
        if scenario.policy and (policy_s := scenario.policy.budgets.seconds) is not None:
            reason = StopReason(TurnEnding.CUT_OFF, f"it used up the policy's budget of {policy_s:g} s")
            deadlines.append((policy_s + BUDGET_GRACE_S - spent_s, reason))
        if scenario.cancel and scenario.cancel.after_s is not None:
            deadlines.append((scenario.cancel.after_s - spent_s, StopReason(TurnEnding.CANCELLED, "")))
        return min(deadlines)

    async def _cancel(self, interrupt: Callable[[], object], turn: "asyncio.Future[Any]") -> StopReason:
        assert self._scenario.cancel is not None
        interrupt()
        await asyncio.sleep(CANCEL_REACTION_S)
        self._trial.trace.emit(UserCancelled())
        self._cancelled.set()
        # A program that has exited can make no more calls. An agent behind a URL can, so it gets the whole grace time.
        wait_for = [turn] if self._scenario.agent.url is None else [self._stop_reason]
        await asyncio.wait(wait_for, timeout=self._scenario.cancel.grace_s)
        return StopReason(TurnEnding.CANCELLED, "the user cancelled")

    def _request_cancel(self) -> None:
        if not self._cancel_due.done():
            self._cancel_due.set_result(None)

    async def stop(self, reason: StopReason) -> None:
        """End the trial, and wait until the agent has exited."""
        if not self._stop_reason.done():
            self._stop_reason.set_result(reason)
        await self._agent_exited.wait()

    def _matches(self, match: CallMatch | None, server: str, request: Message, outcome: Outcome) -> bool:
        """Whether a finished request fits the match of a stop condition or a cancel."""
        if match is None:
            return False
        reply = outcome.message if isinstance(outcome, Replied) else None
        call = AgentCall.from_request(server, request, 0)
        writes = call.tool is not None and may_write(self._scenario, self._tool_lists.read_only, server, call.tool)
        call = structs.replace(call, writes=writes, reply=reply, succeeded=is_success(reply, call.tool))
        try:
            return matches(match, call, self._trial.resolved.folder)
        except CannotJudge as error:
            if not self._stop_reason.done():
                self._stop_reason.set_exception(IncompleteError(str(error)))
            return False
