"""Run an agent that is a program. It is started for each turn, and what it prints is its answer."""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path

from msgspec import to_builtins

from toolvet.config import expand
from toolvet.core.process import Command, Launcher, launch
from toolvet.core.trace.trial_events import TurnEnding
from toolvet.scenario.model_endpoint.variables import bypass_http_proxy
from toolvet.scenario.trial.agent_effects import record_effect
from toolvet.scenario.trial.agent_io import BRIDGE_COMMAND, AgentIO, AgentReply, Turn
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.limits import TrialLimits
from toolvet.scenario.trial.programs import CapturedProcess, expand_command, start_program


async def run_turn(trial: TrialContext, agent_io: AgentIO, limits: TrialLimits, turn: Turn) -> AgentReply:
    async with start_program(_build_command(trial, agent_io, turn), _make_launcher(trial, agent_io)) as program:
        exited = asyncio.ensure_future(program.process.wait())
        try:
            stop = await limits.wait_for_turn(exited, program.ask_to_end)
        finally:
            exited.cancel()
    reply = _read_reply(program, agent_io)
    return reply._replace(ending=stop.ending, detail=stop.detail) if stop else reply


def _read_reply(program: CapturedProcess, agent_io: AgentIO) -> AgentReply:
    reply = AgentReply(program.stdout_text, stderr=program.stderr_text)
    failure = program.failure
    try:
        reply = reply._replace(report=agent_io.take_report())
    except (ValueError, OSError) as error:
        failure = failure or f"wrote no valid report to TOOLVET_REPORT: {error}"
    return reply._replace(ending=TurnEnding.CRASHED, detail=f"the agent {failure}") if failure else reply


def _build_command(trial: TrialContext, agent_io: AgentIO, turn: Turn) -> Command:
    agent = trial.scenario.agent
    inputs = {
        "task": turn.text,
        "mcp_config": agent_io.write_json("mcp.json", {"mcpServers": agent_io.servers}),
        "turn": str(turn.number),
        "history": agent_io.write_json("history.json", turn.history),
        "report": str(agent_io.report_path),
        "seed": str(trial.spec.seed),
    }
    variables = trial.variables | inputs | agent_io.model_env
    cwd = trial.resolved.folder / expand(agent.cwd, trial.variables)
    env = {f"TOOLVET_{name.upper()}": value for name, value in inputs.items()}
    env |= {name: expand(value, variables) for name, value in (agent.env | agent_io.model_env).items()}
    if agent.command:
        argv = expand_command([agent.command, *agent.args], variables, cwd).argv
    else:
        argv = [sys.executable, "-P", "-m", "toolvet.agents.scripted", _write_script(trial, agent_io)]
    env = env if agent.sandbox else os.environ | env
    return Command(argv, env | bypass_http_proxy(env) if agent_io.model_env else env, cwd)


def _write_script(trial: TrialContext, agent_io: AgentIO) -> str:
    return agent_io.write_json(
        "script.json", _expand_variables(to_builtins(trial.scenario.agent.script), trial.variables)
    )


def _expand_variables(value: object, variables: dict[str, str]) -> object:
    """Expand `${workspace}` and `${decoy}` and nothing else, because a script may hold any recorded text."""
    if isinstance(value, dict):
        return {key: _expand_variables(item, variables) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expand_variables(item, variables) for item in value]
    if isinstance(value, str):
        return value.replace("${workspace}", variables["workspace"]).replace("${decoy}", variables["decoy"])
    return value


def _make_launcher(trial: TrialContext, agent_io: AgentIO) -> Launcher:
    settings = trial.scenario.agent.sandbox
    if settings is None:
        return launch
    from toolvet.servers.sandbox import ConfinedLauncher, Confinement

    readable = (
        agent_io.folder,
        Path(__file__).parents[2],
        *(trial.resolved.resolve_path(path) for path in settings.read),
    )
    return ConfinedLauncher(
        Confinement(
            workspace=agent_io.output_folder,
            read=readable,
            sockets=tuple(agent_io.sockets),
            allow_named_paths=False,
            hosts=(*settings.hosts, *agent_io.model_hosts),
            limits=settings.limits,
            runtimes=(BRIDGE_COMMAND,),
            on_event=partial(record_effect, trial, agent_io),
        )
    )
