"""Connect the agent to the proxy, and give it the user's messages turn by turn."""

from pathlib import Path
from tempfile import TemporaryDirectory

from toolvet.scenario.trial import command_agent
from toolvet.scenario.trial.boundary import Boundary, boundary
from toolvet.scenario.trial.desk import Desk, Figures, Reply, Turn
from toolvet.scenario.trial.referee import Referee
from toolvet.scenario.trial.scene import Scene
from toolvet.scenario.trial.servers import TrialServers
from toolvet.trace.trial_events import AgentAnswered, AgentReported, Ending, UserSaid
from toolvet.wire import Json


async def converse(scene: Scene, servers: TrialServers) -> None:
    messages, referee = scene.messages(), Referee(scene, servers.offers)
    # The path of a socket may have about 100 bytes, which a longer TMPDIR would use up.
    with TemporaryDirectory(prefix="toolvet-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        desk = Desk(Path(folder).resolve())
        async with boundary(scene, servers, referee, messages[0]) as between:
            await desk.connect(scene, between.proxy)
            try:
                await _take_turns(scene, desk, referee, messages, between)
            finally:
                referee.release()


async def _take_turns(scene: Scene, desk: Desk, referee: Referee, messages: list[str], between: Boundary) -> None:
    history: list[Json] = []
    for number, text in enumerate(messages, 1):
        if number > 1:
            between.hear_user(text)
        scene.trace.emit(UserSaid(turn=number, text=text))
        reply = await _take_turn(scene, desk, referee, Turn(number, text, history))
        _record(scene, number, reply)
        if reply.ending is not Ending.FINISHED:
            return
        history += [{"role": "user", "content": text}, {"role": "assistant", "content": reply.text.strip()}]


async def _take_turn(scene: Scene, desk: Desk, referee: Referee, turn: Turn) -> Reply:
    if scene.scenario.agent.url is None:
        return await command_agent.take_turn(scene, desk, referee, turn)
    from toolvet.scenario.trial import http_agent

    return await http_agent.take_turn(scene, desk, referee, turn)


def _record(scene: Scene, turn: int, reply: Reply) -> None:
    scene.answer = reply.text
    if reply.figures:
        scene.trace.emit(AgentReported(**{key: getattr(reply.figures, key) for key in Figures.__struct_fields__}))
    scene.trace.emit(
        AgentAnswered(turn=turn, text=reply.text.strip(), ending=reply.ending, detail=reply.detail, stderr=reply.stderr)
    )
