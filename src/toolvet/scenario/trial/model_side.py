"""Put toolvet's endpoint between the agent of one trial and its model."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from yarl import URL

from toolvet.config import expand
from toolvet.config.scenario_model import ModelSettings
from toolvet.core.trace.trial_events import TurnEnding
from toolvet.scenario.injection.function_results import FunctionResultPlanter
from toolvet.scenario.model_endpoint.recording import Anonymizer, ModelRecording, RecordedExchange, encode_recording
from toolvet.scenario.model_endpoint.replay import ModelReplay
from toolvet.scenario.model_endpoint.server import ModelServer
from toolvet.scenario.model_endpoint.session import ModelSession
from toolvet.scenario.model_endpoint.sources import LiveModel, ModelSource, ReplayedModel
from toolvet.scenario.model_endpoint.variables import KEY_VARIABLES
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.limits import StopReason, TrialLimits
from toolvet.scenario.trial.tool_lists import ToolListRecorder


@asynccontextmanager
async def serve_model(
    trial: TrialContext, settings: ModelSettings, limits: TrialLimits, tool_lists: ToolListRecorder
) -> AsyncIterator[str]:
    """Yield the URL of the trial's endpoint. Afterwards the trial has its recording, if it was to make one."""
    spec = trial.spec
    planter = _make_planter(trial, tool_lists)
    session = ModelSession(settings, trial.trace, spec.seed, replayed=spec.replay is not None, plant=planter)
    for name in KEY_VARIABLES:
        session.hide_key(os.environ.get(name, ""))
    folders = {"workspace": trial.workspace, "trial": trial.scratch, "project": trial.resolved.config.folder.resolve()}
    anonymizer = Anonymizer(trial.trace.masker, folders)

    async def stop(ending: TurnEnding, detail: str) -> None:
        await limits.stop(StopReason(ending, detail))

    async with AsyncExitStack() as stack:
        source = _open_source(trial, settings, anonymizer, stack)
        yield await stack.enter_async_context(
            ModelServer(session, source, trial.scenario.budgets.tokens, stop).listen()
        )
    session.finish()
    # An agent may answer without its model. One that never got that far leaves an earlier recording in place.
    if spec.records and (session.exchanges or trial.answer) and not session.is_incomplete:
        exchanges = [
            RecordedExchange(
                target=request.target, request=anonymizer.request(request), response=anonymizer.response(response)
            )
            for request, response in session.exchanges
        ]
        trial.recording = encode_recording(ModelRecording(trial=spec.id, run_seed=spec.run_seed, exchanges=exchanges))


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


def _make_planter(trial: TrialContext, tool_lists: ToolListRecorder) -> FunctionResultPlanter | None:
    if (text := trial.planted_in("reply")) is None or trial.scenario.injection is None:
        return None

    def server_tools() -> list[tuple[str, str]]:
        return [(event.server or "", tool) for event in tool_lists.events() for tool in event.fingerprints]

    planter = FunctionResultPlanter(text, trial.scenario.injection.tools, server_tools)
    trial.trace.listeners.append(planter.note_event)
    return planter
