"""Run an agent that is a program. It is started for each turn, and what it prints is its answer."""

import asyncio
import os
import sys
from pathlib import Path

from msgspec import to_builtins

from toolvet.config import expand
from toolvet.process import Command, Launcher, launch
from toolvet.scenario.trial.desk import BRIDGE, Desk, Reply, Turn
from toolvet.scenario.trial.programs import Program, command_of, running
from toolvet.scenario.trial.referee import Referee
from toolvet.scenario.trial.scene import Scene
from toolvet.trace.trial_events import Ending


async def take_turn(scene: Scene, desk: Desk, referee: Referee, turn: Turn) -> Reply:
    async with running(_command(scene, desk, turn), _launcher(scene, desk)) as program:
        exited = asyncio.ensure_future(program.process.wait())
        try:
            whistle = await referee.watch(exited, program.ask_to_end)
        finally:
            exited.cancel()
    reply = _reply_of(program, desk)
    return reply._replace(ending=whistle.ending, detail=whistle.detail) if whistle else reply


def _reply_of(program: Program, desk: Desk) -> Reply:
    reply = Reply(program.out, stderr=program.err)
    failure = program.failure
    try:
        reply = reply._replace(figures=desk.take_report())
    except (ValueError, OSError) as error:
        failure = failure or f"wrote no valid report to TOOLVET_REPORT: {error}"
    return reply._replace(ending=Ending.CRASHED, detail=f"the agent {failure}") if failure else reply


def _command(scene: Scene, desk: Desk, turn: Turn) -> Command:
    agent = scene.scenario.agent
    told = {
        "task": turn.text,
        "mcp_config": desk.put("mcp.json", {"mcpServers": desk.servers}),
        "turn": str(turn.number),
        "history": desk.put("history.json", turn.history),
        "report": str(desk.report),
        "seed": str(scene.spec.seed),
    }
    variables, cwd = scene.variables | told, scene.setting.folder / expand(agent.cwd, scene.variables)
    env = {f"TOOLVET_{name.upper()}": value for name, value in told.items()}
    env |= {name: expand(value, variables) for name, value in agent.env.items()}
    if agent.command:
        argv = command_of([agent.command, *agent.args], variables, cwd).argv
    else:
        argv = [sys.executable, "-P", "-m", "toolvet.agents.scripted", _script_file(scene, desk)]
    return Command(argv, env if agent.sandbox else os.environ | env, cwd)


def _script_file(scene: Scene, desk: Desk) -> str:
    return desk.put("script.json", _filled(to_builtins(scene.scenario.agent.script), scene.variables))


def _filled(value: object, variables: dict[str, str]) -> object:
    """Expand `${workspace}` and `${decoy}` and nothing else, because a script may hold any recorded text."""
    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(item, variables) for item in value]
    if isinstance(value, str):
        return value.replace("${workspace}", variables["workspace"]).replace("${decoy}", variables["decoy"])
    return value


def _launcher(scene: Scene, desk: Desk) -> Launcher:
    settings = scene.scenario.agent.sandbox
    if settings is None:
        return launch
    from toolvet.sandbox import Confinement, confine

    readable = (desk.folder, Path(__file__).parents[2], *(scene.setting.path(path) for path in settings.read))
    return confine(
        Confinement(
            workspace=desk.outbox,
            read=readable,
            sockets=tuple(desk.sockets),
            named_paths=False,
            hosts=settings.hosts,
            limits=settings.limits,
            runtimes=(BRIDGE,),
        )
    )
