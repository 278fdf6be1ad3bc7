"""Connect the agent to the proxy, and give it the user's messages turn by turn."""

from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from toolvet.core.trace.trial_events import AgentAnswered, AgentReported, TurnEnding, UserSaid
from toolvet.core.wire import Json
from toolvet.scenario.trial import command_agent
from toolvet.scenario.trial.agent_io import AgentIO, AgentReply, AgentReport, Turn
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.limits import TrialLimits
from toolvet.scenario.trial.proxy import TrialProxy, start_proxy
from toolvet.scenario.trial.servers import TrialServers


async def run_conversation(trial: TrialContext, servers: TrialServers) -> None:
    await servers.wait_until_ready()
    messages, limits = trial.user_messages(), TrialLimits(trial, servers.tool_lists)
    # The path of a socket may have about 100 bytes, which a longer TMPDIR would use up.
    with TemporaryDirectory(prefix="toolvet-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        agent_io = AgentIO(Path(folder).resolve())
        async with start_proxy(trial, servers, limits, messages[0]) as trial_proxy, AsyncExitStack() as stack:
            await agent_io.connect(trial, trial_proxy.proxy)
            if trial.scenario.model:
                from toolvet.scenario.trial.model_side import serve_model

                url = await stack.enter_async_context(serve_model(trial, limits, servers.tool_lists, agent_io.folder))
                agent_io.use_model(url, replayed=trial.spec.replay is not None)
            elif trial.scenario.agent.spans:
                from toolvet.scenario.spans.receiver import receive_spans

                agent_io.use_spans(await stack.enter_async_context(receive_spans(trial.trace)))
            try:
                await _run_turns(trial, agent_io, limits, messages, trial_proxy)
            finally:
                limits.release_replies()


async def _run_turns(
    trial: TrialContext, agent_io: AgentIO, limits: TrialLimits, messages: list[str], trial_proxy: TrialProxy
) -> None:
    history: list[Json] = []
    for number, text in enumerate(messages, 1):
        if number > 1:
            trial_proxy.add_user_message(text)
        trial.trace.emit(UserSaid(turn=number, text=text))
        reply = await _run_turn(trial, agent_io, limits, Turn(number, text, history))
        if agent_io.spans:
            agent_io.spans.end_turn()
        _record_reply(trial, number, reply)
        if reply.ending is not TurnEnding.FINISHED:
            return
        history += [{"role": "user", "content": text}, {"role": "assistant", "content": reply.text.strip()}]


async def _run_turn(trial: TrialContext, agent_io: AgentIO, limits: TrialLimits, turn: Turn) -> AgentReply:
    if trial.scenario.agent.url is None:
        return await command_agent.run_turn(trial, agent_io, limits, turn)
    from toolvet.scenario.trial import http_agent

    return await http_agent.run_turn(trial, agent_io, limits, turn)


def _record_reply(trial: TrialContext, turn: int, reply: AgentReply) -> None:
    trial.answer = reply.text
    if reply.report:
        trial.trace.emit(AgentReported(**{key: getattr(reply.report, key) for key in AgentReport.__struct_fields__}))
    trial.trace.emit(
        AgentAnswered(turn=turn, text=reply.text.strip(), ending=reply.ending, detail=reply.detail, stderr=reply.stderr)
    )
