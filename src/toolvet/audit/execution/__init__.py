"""Run a server for an audit: start it from fresh state, make calls, and write each window to the trace."""

from toolvet.audit.execution.runner import ServerRunner, open_runner, run_started_event
from toolvet.audit.execution.tool_caller import StepOutcome, ToolCaller, WindowRecorder

__all__ = [
    "ServerRunner",
    "StepOutcome",
    "ToolCaller",
    "WindowRecorder",
    "open_runner",
    "run_started_event",
]
