"""Run the probes that the user wrote in the configuration or gave with `--call`, as part of an audit."""

from collections.abc import Sequence

from toolvet.audit.execution import StepOutcome, ToolCaller
from toolvet.audit.script import ScriptCall, resolve_references
from toolvet.config.probe import Probe
from toolvet.core.wire import Json
from toolvet.servers import probes as probe_runner
from toolvet.servers.calls import CallRecord


async def run_probes(caller: ToolCaller, probes: Sequence[Probe], variables: dict[str, str]) -> list[StepOutcome]:
    """Make the probes' calls in order. Their arguments may also refer to earlier replies, as a script's do."""
    steps: list[StepOutcome] = []

    async def call_tool(tool: str, arguments: Json, timeout_s: float | None) -> CallRecord:
        call = ScriptCall(tool, resolve_references(arguments, [step.text for step in steps]))
        steps.append(step := await caller.call(call, timeout_s=timeout_s))
        assert step.record
        return step.record

    async for _ in probe_runner.run_probes(probes, variables, call_tool, lambda: caller.usable):
        pass
    return steps
