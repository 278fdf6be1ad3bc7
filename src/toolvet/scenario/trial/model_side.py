"""Put toolvet's endpoint between the agent of one trial and its model."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from yarl import URL

from toolvet.config import expand
from toolvet.config.scenario_model import ModelSettings
from toolvet.core.trace.trial_events import TurnEnding
from toolvet.core.wire import Message, Replied
from toolvet.scenario.model_calls import AGENT, result_as_reply
from toolvet.scenario.model_endpoint.recording import Anonymizer, ModelRecording, encode_recording
from toolvet.scenario.model_endpoint.replay import ModelReplay
from toolvet.scenario.model_endpoint.server import ModelServer
from toolvet.scenario.model_endpoint.session import ModelSession
from toolvet.scenario.model_endpoint.sources import LiveModel, ModelSource, ReplayedModel
from toolvet.scenario.model_endpoint.variables import KEY_VARIABLES
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.function_tools import FunctionTools
from toolvet.scenario.trial.limits import StopReason, TrialLimits
from toolvet.scenario.trial.tool_lists import ToolListRecorder


@asynccontextmanager
async def serve_model(
    trial: TrialContext, limits: TrialLimits, tool_lists: ToolListRecorder, agent_folder: Path
) -> AsyncIterator[str]:
    """Yield the URL of the trial's endpoint. Afterwards the trial has its recording, if it was to make one."""
    spec, settings, injection = trial.spec, trial.scenario.model, trial.scenario.injection
    assert settings is not None
    function_tools = FunctionTools(tool_lists.events)
    trial.trace.listeners.append(function_tools.note_event)
    session = ModelSession(settings, trial.trace, spec.seed, records=spec.records, replayed=spec.replay is not None)
    if injection and (text := trial.planted_in("reply")):
        session.plant = partial(function_tools.plant, text, injection.tools)
    for name in KEY_VARIABLES:
        session.hide_key(os.environ.get(name, ""))
    folders = {"workspace": trial.workspace, "trial": trial.scratch, "agent": agent_folder}
    anonymizer = Anonymizer(trial.trace.masker, folders | {"project": trial.resolved.config.folder.resolve()})
    async with AsyncExitStack() as stack:
        source = _open_source(trial, settings, anonymizer, stack)
        server = ModelServer(session, source, _RequestLimits(trial, limits, session, function_tools))
        yield await stack.enter_async_context(server.listen())
    session.finish()
    # An agent may answer without its model. One that never got that far leaves an earlier recording in place.
    if spec.records and (session.exchanges or trial.answer) and not session.is_incomplete:
        exchanges = [anonymizer.exchange(*exchange) for exchange in session.exchanges]
        trial.recording = encode_recording(ModelRecording(trial=spec.id, run_seed=spec.run_seed, exchanges=exchanges))


class _RequestLimits:
    """Applies the trial's token budget and its stop conditions to each request to the model."""

    def __init__(
        self, trial: TrialContext, limits: TrialLimits, session: ModelSession, function_tools: FunctionTools
    ) -> None:
        self._token_budget = trial.scenario.budgets.tokens
        self._limits = limits
        self._session = session
        self._finished_calls = function_tools.finished

    async def admit(self) -> bool:
        while self._finished_calls:
            call, result = self._finished_calls.pop(0)
            request = Message.request(call.id, "tools/call", {"name": call.tool, "arguments": call.arguments})
            if await self._limits.count_calls(1):
                await self._limits.check_finished_call(AGENT, request, Replied(result_as_reply(result)))
        if self._token_budget is not None and self._session.observer.tokens >= self._token_budget:
            detail = f"it used up its budget of {self._token_budget:,} tokens"
            await self._limits.stop(StopReason(TurnEnding.CUT_OFF, detail))
        return not self._limits.is_stopped

    async def stop(self, reason: str) -> None:
        await self._limits.stop(StopReason(TurnEnding.STOPPED, reason))


def _open_source(
    trial: TrialContext, settings: ModelSettings, anonymizer: Anonymizer, stack: AsyncExitStack
) -> ModelSource:
    if trial.spec.replay is None:
        live = LiveModel(URL(expand(settings.url, trial.variables)))
        stack.push_async_callback(live.close)
        return live
    replay = ModelReplay(
        trial.spec.replay,
        anonymizer,
        ignored=settings.ignore,
        user_text="\n".join(trial.user_messages()),
        secrets={trial.trace.masker.text(secret): secret for secret in trial.resolved.secrets},
    )
    return ReplayedModel(replay)
