"""Write to a trial's trace what a sandboxed agent does outside MCP."""

from pathlib import Path

from toolvet.core.trace.sensor_events import FileAccessed, ProgramStarted, SensorEvent, SocketUsed
from toolvet.scenario.trial.agent_io import BRIDGE_COMMAND, AgentIO
from toolvet.scenario.trial.context import TrialContext


def record_effect(trial: TrialContext, agent_io: AgentIO, event: SensorEvent) -> None:
    """Record an event, unless it is only the agent's use of what toolvet gave it.

    A path in the agent's working folder is made relative, because that folder has another name in each trial.
    """
    if trial.scenario.agent.script is not None and isinstance(event, FileAccessed | ProgramStarted):
        return  # A script has no step for either, so this is toolvet's own code at work.
    if isinstance(event, ProgramStarted) and event.argv[1 : len(BRIDGE_COMMAND)] == BRIDGE_COMMAND[1:]:
        return
    if isinstance(event, SocketUsed) and f"{event.address}:{event.port}" in agent_io.model_hosts:
        return
    if isinstance(event, FileAccessed):
        path, is_read = Path(event.path), event.action in ("read", "list")
        if path == agent_io.report_path or (is_read and agent_io.folder in (path, path.parent)):
            return
        inside = f"{agent_io.output_folder}/"
        event.path, event.source = event.path.removeprefix(inside), event.source and event.source.removeprefix(inside)
    trial.trace.emit(event)
