"""Run the probes that the user wrote in the configuration or gave with `--call`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from toolvet.audit.lab import Bench, Step
from toolvet.audit.script import Call, bound, map_strings
from toolvet.conditions import ConditionError, Expression
from toolvet.config import expand
from toolvet.config.probe import VARIABLES, Probe
from toolvet.config.variables import references
from toolvet.contract.replies import data_of
from toolvet.wire import Json, Message


async def follow(bench: Bench, probes: Sequence[Probe], variables: dict[str, str]) -> list[Step]:
    """Make the probes' calls in order. A probe is skipped if an earlier one failed to save a value that it needs."""
    steps: list[Step] = []
    saved: Json = {}
    promised = {name for probe in probes for name in probe.save}
    for probe in probes:
        needed = promised & {reference.name for text in probe.texts for reference in references(text)}
        if bench.usable and needed <= saved.keys():
            arguments = map_strings(probe.arguments, lambda text: _filled(text, variables, saved))
            steps.append(step := await bench.call(Call(probe.tool, bound(arguments, [step.text for step in steps]))))
            if step.window.reply:
                _save(probe, step.arguments, step.window.reply, saved)
    return steps


def _filled(text: str, variables: dict[str, str], saved: Json) -> Any:
    if text.startswith("${") and text.endswith("}") and text[2:-1] in saved:
        return saved[text[2:-1]]
    return expand(text, variables | {name: str(value) for name, value in saved.items()})


def _save(probe: Probe, arguments: Json, reply: Message, saved: Json) -> None:
    values = {"args": arguments, "saved": saved, "result": reply.result, "text": reply.text, "error": reply.failed}
    for name, source in probe.save.items():
        with suppress(ConditionError):
            saved[name] = Expression(source, VARIABLES).evaluate(values | {"data": data_of(reply)})
