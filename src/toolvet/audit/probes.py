"""Run the probes that the user wrote in the configuration or gave with `--call`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from toolvet.audit.execution import StepOutcome, ToolCaller
from toolvet.audit.script import ScriptCall, map_strings, resolve_references
from toolvet.config import expand
from toolvet.config.probe import VARIABLES, Probe
from toolvet.config.variables import find_references
from toolvet.core.conditions import ConditionError, Expression
from toolvet.core.wire import Json, Message
from toolvet.servers.replies import extract_data


async def run_probes(caller: ToolCaller, probes: Sequence[Probe], variables: dict[str, str]) -> list[StepOutcome]:
    """Make the probes' calls in order. A probe is skipped if an earlier one failed to save a value that it needs."""
    steps: list[StepOutcome] = []
    saved: Json = {}
    saved_names = {name for probe in probes for name in probe.save}
    for probe in probes:
        needed = saved_names & {
            reference.name for text in probe.argument_strings for reference in find_references(text)
        }
        if caller.usable and needed <= saved.keys():
            arguments = map_strings(probe.arguments, lambda text: _expand_variables(text, variables, saved))
            steps.append(
                step := await caller.call(
                    ScriptCall(probe.tool, resolve_references(arguments, [step.text for step in steps]))
                )
            )
            if step.window.reply:
                _save_values(probe, step.arguments, step.window.reply, saved)
    return steps


def _expand_variables(text: str, variables: dict[str, str], saved: Json) -> Any:
    if text.startswith("${") and text.endswith("}") and text[2:-1] in saved:
        return saved[text[2:-1]]
    return expand(text, variables | {name: str(value) for name, value in saved.items()})


def _save_values(probe: Probe, arguments: Json, reply: Message, saved: Json) -> None:
    values = {"args": arguments, "saved": saved, "result": reply.result, "text": reply.text, "error": reply.failed}
    for name, source in probe.save.items():
        with suppress(ConditionError):
            saved[name] = Expression(source, VARIABLES).evaluate(values | {"data": extract_data(reply)})
