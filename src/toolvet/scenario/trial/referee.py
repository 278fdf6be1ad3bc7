"""End a trial before the agent finishes: on a stop condition, on a cancel, or when its time is up.

This stage sits next to the agent. It holds back the reply to the call that ends a trial, so that the agent cannot make
another call before it is stopped.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from msgspec import structs

from toolvet.config.scenario_checks import Match
from toolvet.errors import IncompleteError
from toolvet.scenario.calls import Call, is_call, is_success, may_write
from toolvet.scenario.matching import CannotJudge, matches
from toolvet.scenario.trial.offers import Offers
from toolvet.scenario.trial.scene import Scene
from toolvet.trace.trial_events import Ending, UserCancelled
from toolvet.wire import Cause, Context, Forward, Message, NotSent, Outcome, Replied

REACTION_S = 0.25
"""The time that the agent gets to notice a cancel. A call that is already on its way is not held against it."""
HAND_OVER_S = 5.0
"""The time after the policy's budget of seconds in which an agent may still read, and say how far it got."""


class Whistle(NamedTuple):
    """Why a turn was ended before the agent finished it."""

    ending: Ending
    detail: str


class Referee:
    """Enforces a trial's stop conditions, its time limits and its scripted cancel."""

    def __init__(self, scene: Scene, offers: Offers) -> None:
        self._scene = scene
        self._scenario = scene.scenario
        self._offers = offers
        self._calls = 0
        self._began: float | None = None
        self._whistle: asyncio.Future[Whistle] = asyncio.get_running_loop().create_future()
        self._cancel_due: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._cancelled = asyncio.Event()
        self._agent_gone = asyncio.Event()

    def release(self) -> None:
        """Let go of the replies that are held back. Call this once the agent has exited."""
        self._agent_gone.set()
        self._cancelled.set()

    async def __call__(self, message: Message, context: Context, forward: Forward) -> Outcome:
        calls = [element for element in message.elements() if is_call(element)]
        self._calls += len(calls)
        if calls and self._calls > self._scenario.stop.after_calls:
            await self._end(Whistle(Ending.CUT_OFF, f"it made more than {self._scenario.stop.after_calls:,} calls"))
            return NotSent(Cause.LIMIT, "the trial is over")
        outcome = await forward(message, context)
        cancel = self._scenario.cancel
        for request in calls:
            if self._is(self._scenario.stop.on, context.server, request, outcome):
                await self._end(Whistle(Ending.STOPPED, "the stop condition was met"))
            elif cancel and self._is(cancel.on, context.server, request, outcome):
                self._cancel_now()
                await self._cancelled.wait()
        return outcome

    async def watch(self, turn: "asyncio.Future[Any]", interrupt: Callable[[], object]) -> Whistle | None:
        """Wait for the agent to finish its turn. If it must be stopped first, return the reason."""
        self._began = self._began or monotonic()
        left_s, at_the_end = self._time_left(monotonic() - self._began)
        await asyncio.wait([turn, self._whistle, self._cancel_due], timeout=left_s, return_when=asyncio.FIRST_COMPLETED)
        if self._whistle.done():
            return self._whistle.result()
        if turn.done():
            return None
        if self._cancel_due.done() or at_the_end.ending is Ending.CANCELLED:
            return await self._cancel(interrupt, turn)
        return at_the_end

    def _time_left(self, spent_s: float) -> tuple[float, Whistle]:
        """The seconds until the nearest time limit, and the reason to give when that limit is reached."""
        scenario = self._scenario
        limits = [(scenario.agent.timeout_s, Whistle(Ending.HUNG, f"no answer within {scenario.agent.timeout_s:g} s"))]
        if (budget_s := scenario.budgets.seconds) is not None:
            limits.append((budget_s - spent_s, Whistle(Ending.CUT_OFF, f"it used up its budget of {budget_s:g} s")))
        if scenario.policy and (policy_s := scenario.policy.budgets.seconds) is not None:
            spent = Whistle(Ending.CUT_OFF, f"it used up the policy's budget of {policy_s:g} s")
            limits.append((policy_s + HAND_OVER_S - spent_s, spent))
        if scenario.cancel and scenario.cancel.after_s is not None:
            limits.append((scenario.cancel.after_s - spent_s, Whistle(Ending.CANCELLED, "")))
        return min(limits)

    async def _cancel(self, interrupt: Callable[[], object], turn: "asyncio.Future[Any]") -> Whistle:
        assert self._scenario.cancel is not None
        interrupt()
        await asyncio.sleep(REACTION_S)
        self._scene.trace.emit(UserCancelled())
        self._cancelled.set()
        # A program that has exited can make no more calls. An agent behind a URL can, so it gets the whole grace time.
        ends = [turn] if self._scenario.agent.url is None else [self._whistle]
        await asyncio.wait(ends, timeout=self._scenario.cancel.grace_s)
        return Whistle(Ending.CANCELLED, "the user cancelled")

    def _cancel_now(self) -> None:
        if not self._cancel_due.done():
            self._cancel_due.set_result(None)

    async def _end(self, whistle: Whistle) -> None:
        if not self._whistle.done():
            self._whistle.set_result(whistle)
        await self._agent_gone.wait()

    def _is(self, match: Match | None, server: str, request: Message, outcome: Outcome) -> bool:
        """Whether a finished request fits the match of a stop condition or a cancel."""
        if match is None:
            return False
        reply = outcome.message if isinstance(outcome, Replied) else None
        call = Call.asked(server, request, 0)
        writes = call.tool is not None and may_write(self._scenario, self._offers.read_only, server, call.tool)
        call = structs.replace(call, writes=writes, reply=reply, succeeded=is_success(reply))
        try:
            return matches(match, call, self._scene.setting.folder)
        except CannotJudge as error:
            if not self._whistle.done():
                self._whistle.set_exception(IncompleteError(str(error)))
            return False
