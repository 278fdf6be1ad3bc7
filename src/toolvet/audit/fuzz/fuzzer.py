"""Send steered inputs and mutated calls to each tool, and shrink each failure by repeating it from fresh state."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from random import Random
from typing import NamedTuple

from toolvet.audit.arguments import DeclaredTool, ServerKnowledge, build_arguments, value_at, with_value
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.execution import ServerRunner, StepOutcome, ToolCaller, open_runner
from toolvet.audit.explore import Explorer
from toolvet.audit.explore.confirm import prerequisite_calls
from toolvet.audit.fuzz.mutations import Mutation, generate_mutations
from toolvet.audit.fuzz.symptoms import NO_FINDING_MESSAGES, Symptom, find_symptoms
from toolvet.audit.options import AuditOptions
from toolvet.audit.probes import run_probes
from toolvet.audit.reproduction import reproduce_command
from toolvet.audit.script import ScriptCall, build_script, resolve_references
from toolvet.audit.steering.remembered import remember_findings
from toolvet.audit.steering.results import KINDS_BY_CHECK, SteeringResults
from toolvet.audit.steering.steerer import steer_tools
from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.config.tracing import open_trace
from toolvet.core.call_evidence import format_arguments
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.results import Check, Evidence, Reason, Report, Result, Severity
from toolvet.core.text import count, did_you_mean, one_line
from toolvet.servers.client import ServerError
from toolvet.servers.standins import SAMPLE_URL

MAX_MUTATIONS = 60
MAX_SHRINKS = 6
HANG_TIMEOUT_S = 5.0
Progress = Callable[[str], None]


class _FailingCase(NamedTuple):
    """A mutated call that showed a symptom, with the calls that must be made before it."""

    setup: list[ScriptCall]
    mutation: Mutation
    symptom: Symptom


async def fuzz_servers(
    config: Config,
    names: Sequence[str],
    options: AuditOptions,
    tools: Sequence[str] = (),
    progress: Progress = lambda _: None,
) -> Report:
    report = Report(command="fuzz")
    for name in names:
        try:
            report.results += await _fuzz_server(options.applied_to(config, name), name, options, tools, progress)
        except ServerError as error:
            report.results.append(Check(f"health.{error.stage}", name).finding(Severity.ERROR, str(error)))
        except ToolvetError as error:
            if isinstance(error, UsageError) and (len(names) == 1 or name not in config.servers):
                raise
            report.results += [
                Check(check, name).not_tested(Reason.CAPABILITY_ABSENT, "The server could not be fuzzed.")
                for check in (*NO_FINDING_MESSAGES, *(f"fuzz.{name}" for name in KINDS_BY_CHECK))
            ]
            report.incomplete.append(f"{name}: {error}")
    return report


async def _fuzz_server(
    config: Config, name: str, options: AuditOptions, selected: Sequence[str], progress: Progress
) -> list[Result]:
    async with open_runner(
        config, name, open_trace(config, "fuzz", None), options.budget, options.seed, bool(options.live_writes)
    ) as runner:
        assert runner.template
        runner.on_call = lambda tool: progress(runner.describe_call(tool))
        variables = config.variables(runner.template.workspace)
        await Explorer(runner, options.seed).explore(
            partial(run_probes, probes=config.server(name).probes, variables=variables)
        )
        declared, results = runner.history.tools, list[Result]()
        for unknown in set(selected) - declared.keys():
            raise UsageError(f'server "{name}" has no tool "{one_line(unknown)}".{did_you_mean(unknown, declared)}')
        await steer_tools(runner, deep=True, selected=selected)
        reproducer = partial(reproduce_command, config, runner, options)
        steering = SteeringResults(name, Attribution(runner.history), reproducer, deep=True)
        for tool in selected or steering.tools:
            results += steering.of_tool(tool)
        remember_findings(config.data_folder, name, results)
        for tool in selected or declared:
            argv = ["fuzz", *([name] if config.path else []), "--tool", tool, *options.flags()]
            results += await _Fuzzer(runner, DeclaredTool(declared[tool]), options.seed).run(
                command_line(config, *argv)
            )
        return results


class _Fuzzer:
    """Sends mutated calls to one tool, and collects those that fail."""

    def __init__(self, runner: ServerRunner, tool: DeclaredTool, seed: int) -> None:
        self._runner, self._tool = runner, tool
        self._cases: dict[str, _FailingCase] = {}
        self._sent_count = 0
        self._sensor_failures: list[str] = []
        run = runner.history.runs[0].started
        worked = next(
            (call for call in runner.history.windows if call.tool == tool.name and StepOutcome(call).worked), None
        )
        guess = ScriptCall(tool.name, build_arguments(tool, ServerKnowledge(str(run.workspace), SAMPLE_URL), {}))
        *self._setup, base = build_script([*prerequisite_calls(runner, worked), worked]) if worked else [guess]
        self._has_working_call = worked is not None
        generated = generate_mutations(tool, base.arguments, Random(f"{seed} {tool.name}"))
        self._mutations = list(islice(generated, MAX_MUTATIONS))

    async def run(self, reproduce: str) -> list[Result]:
        waiting = self._mutations[::-1]
        while waiting and not self._runner.has_spent(1):
            async with self._runner.start_run("explore") as caller:
                replies = [step.text for step in await caller.run_script(self._setup)]
                while (
                    waiting
                    and await self._try_mutation(caller, replies, waiting.pop())
                    and not self._runner.has_spent(1)
                ):
                    pass
        cases = {check: await self._shrink(case) for check, case in self._cases.items()}
        return [
            self._build_result(check, cases.get(check), reproduce, out_of_budget=bool(waiting))
            for check in NO_FINDING_MESSAGES
        ]

    async def _try_mutation(self, caller: ToolCaller, replies: list[str], mutation: Mutation) -> bool:
        """Send one mutated call and record its symptoms. Return whether the server can take another call."""
        if self._cases.keys() & {"fuzz.hang"} and self._cases["fuzz.hang"].mutation.place == mutation.place:
            return True  # Each further hang would cost the whole wait.
        step, seen = await self._send(caller, replies, mutation)
        self._sent_count += 1
        self._sensor_failures += step.window.sensor_failures()
        for symptom in seen:
            known = self._cases.get(symptom.check)
            if known is None or not known.symptom.severity.reaches(symptom.severity):
                self._cases[symptom.check] = _FailingCase(self._setup, mutation, symptom)
        return caller.usable

    async def _send(
        self, caller: ToolCaller, replies: list[str], mutation: Mutation
    ) -> tuple[StepOutcome, list[Symptom]]:
        step = await caller.call(
            ScriptCall(self._tool.name, resolve_references(mutation.arguments, replies)), HANG_TIMEOUT_S
        )
        return step, list(find_symptoms(self._tool, mutation, step, caller.died))

    async def _shrink(self, case: _FailingCase) -> _FailingCase:
        for _ in range(MAX_SHRINKS):
            for smaller in islice(self._smaller_cases(case), 1 if case.symptom.check == "fuzz.hang" else MAX_SHRINKS):
                if not self._runner.has_spent(1) and await self._reproduces(smaller):
                    case = smaller
                    break
            else:
                break
        return case

    def _smaller_cases(self, case: _FailingCase) -> Iterator[_FailingCase]:
        mutation = case.mutation
        needed = {mutation.place[0], *(slot.name for slot in self._tool.root.members if slot.required)}
        if case.setup and "${" not in json.dumps(mutation.arguments):
            yield case._replace(setup=[])
        if optional := [name for name in mutation.arguments if name not in needed]:
            kept = {name: value for name, value in mutation.arguments.items() if name not in optional}
            yield case._replace(mutation=mutation._replace(arguments=kept))
        if isinstance(value := value_at(mutation.arguments, mutation.place), str | list) and len(value) > 200:
            shorter = with_value(mutation.arguments, mutation.place, value[: len(value) // 8])
            yield case._replace(mutation=mutation._replace(arguments=shorter))

    async def _reproduces(self, case: _FailingCase) -> bool:
        """Run the case from fresh state, and tell whether its symptom occurs again."""
        async with self._runner.start_run("reproduce") as caller:
            replies = [step.text for step in await caller.run_script(case.setup)]
            return any(
                seen.check == case.symptom.check for seen in (await self._send(caller, replies, case.mutation))[1]
            )

    def _build_result(self, name: str, case: _FailingCase | None, reproduce: str, out_of_budget: bool) -> Result:
        check = Check(name, self._runner.target.name, self._tool.name)
        if case:
            calls = [*case.setup, ScriptCall(self._tool.name, case.mutation.arguments)]
            evidence = [Evidence("call", f"{tool} {format_arguments(arguments)}") for tool, arguments in calls]
            place = "/".join(map(str, case.mutation.place))
            message = f"Given {case.mutation.description} at /{place}, {case.symptom.outcome}."
            return check.finding(case.symptom.severity, message, [*evidence, *case.symptom.evidence], reproduce)
        if self._sensor_failures:
            return check.sensor_failed(
                f"A sensor failed, so effects may have been missed ({one_line(self._sensor_failures[0])})."
            )
        if out_of_budget:
            return check.not_tested(Reason.EVIDENCE_MISSING, "The budget ran out. Raise --calls or --seconds.")
        if not self._has_working_call and name not in ("fuzz.crash", "fuzz.hang"):
            return check.not_tested(
                Reason.EVIDENCE_MISSING, "No valid call worked, so its refusals of bad input prove nothing."
            )
        return check.no_finding(f"{NO_FINDING_MESSAGES[name]} {count(self._sent_count, 'mutated call')}.")
