"""Send mutated calls to each tool, and shrink each failure by repeating it from fresh state."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from random import Random
from typing import NamedTuple

from toolvet.audit.arguments import Knowledge, Tool, first_guess, value_at, with_value
from toolvet.audit.explore import Explorer
from toolvet.audit.explore.confirm import makers_of
from toolvet.audit.fuzz.mutations import Mutation, mutations
from toolvet.audit.fuzz.symptoms import CLEAR, Symptom, symptoms
from toolvet.audit.lab import Bench, Lab, Step, open_lab
from toolvet.audit.options import Options
from toolvet.audit.script import Call, bound, script_of
from toolvet.audit.seeds import follow
from toolvet.client import ServerError
from toolvet.config import Config
from toolvet.config.reproduce import command_line
from toolvet.config.tracing import open_trace
from toolvet.errors import IncompleteError, UsageError
from toolvet.results import Check, Evidence, Reason, Report, Result, Severity
from toolvet.sandbox import SINKHOLE_URL, self_test
from toolvet.text import clip, count, did_you_mean, one_line

MOST_MUTATIONS = 60
MOST_SHRINKS = 6
PATIENCE_S = 5.0
Progress = Callable[[str], None]


class _Case(NamedTuple):
    """A mutated call that showed a symptom, with the calls that must be made before it."""

    prelude: list[Call]
    mutation: Mutation
    symptom: Symptom


async def fuzz_servers(
    config: Config,
    names: Sequence[str],
    options: Options,
    tools: Sequence[str] = (),
    progress: Progress = lambda _: None,
) -> Report:
    report = Report(command="fuzz")
    for name in names:
        try:
            report.results += await _fuzz_server(options.applied_to(config, name), name, options, tools, progress)
        except ServerError as error:
            report.results.append(Check(f"health.{error.stage}", name).finding(Severity.ERROR, str(error)))
        except IncompleteError as error:
            report.results += [
                Check(check, name).not_tested(Reason.CAPABILITY_ABSENT, "The server was not started.")
                for check in CLEAR
            ]
            report.incomplete.append(f"{name}: {error}")
    return report


async def _fuzz_server(
    config: Config, name: str, options: Options, only: Sequence[str], progress: Progress
) -> list[Result]:
    if config.server(name).command is None:
        raise IncompleteError("this server is remote, and only a local server in the sandbox can be fuzzed.")
    if failures := await self_test():
        raise IncompleteError(f"the {failures[0].sensor} sensor failed its self-test. Run `toolvet doctor`.")
    async with open_lab(config, name, open_trace(config, "fuzz", None), options.budget, options.seed) as lab:
        assert lab.blueprint
        lab.say = lambda tool: progress(f"{name}: call {lab.spent.calls + 1}, {tool}")
        variables = config.variables(lab.blueprint.workspace)
        await Explorer(lab, options.seed).explore(
            partial(follow, probes=config.server(name).probes, variables=variables)
        )
        declared, results = lab.history.tools, []
        for wanted in set(only) - declared.keys():
            raise UsageError(f'server "{name}" has no tool "{one_line(wanted)}".{did_you_mean(wanted, declared)}')
        for tool in only or declared:
            words = ["fuzz", *([name] if config.path else []), "--tool", tool, *options.flags()]
            results += await _Fuzzer(lab, Tool(declared[tool]), options.seed).run(command_line(config, *words))
        return results


class _Fuzzer:
    def __init__(self, lab: Lab, tool: Tool, seed: int) -> None:
        self._lab, self._tool = lab, tool
        self._cases: dict[str, _Case] = {}
        self._sent = 0
        self._refuses_outside = False
        self._blind: list[str] = []
        run = lab.history.runs[0].started
        worked = next((call for call in lab.history.windows if call.tool == tool.name and Step(call).worked), None)
        guess = Call(tool.name, first_guess(tool, Knowledge(str(run.workspace), SINKHOLE_URL), {}))
        *self._prelude, base = script_of([*makers_of(lab, worked), worked]) if worked else [guess]
        self._works = worked is not None
        spoilt = mutations(tool, base.arguments, str(run.workspace), str(run.home), Random(f"{seed} {tool.name}"))
        self._mutations = list(islice(spoilt, MOST_MUTATIONS))

    async def run(self, reproduce: str) -> list[Result]:
        waiting = self._mutations[::-1]
        while waiting and not self._lab.has_spent(1):
            async with self._lab.fresh("explore") as bench:
                replies = [step.text for step in await bench.play(self._prelude)]
                while waiting and await self._try(bench, replies, waiting.pop()) and not self._lab.has_spent(1):
                    pass
        cases = {check: await self._shrunk(case) for check, case in self._cases.items()}
        return [self._result(check, cases.get(check), reproduce, cut_short=bool(waiting)) for check in CLEAR]

    async def _try(self, bench: Bench, replies: list[str], mutation: Mutation) -> bool:
        """Send one mutated call and record its symptoms. Return whether the server can take another call."""
        if self._cases.keys() & {"fuzz.hang"} and self._cases["fuzz.hang"].mutation.place == mutation.place:
            return True  # Each further hang would cost the whole wait.
        step, seen = await self._send(bench, replies, mutation)
        self._sent += 1
        self._blind += step.window.failures()
        self._refuses_outside |= mutation.direct and not step.worked
        for symptom in seen:
            if symptom.check == "fuzz.path_escape" and self._refuses_outside and not mutation.direct:
                symptom = symptom._replace(
                    severity=Severity.ERROR, outcome=f"{symptom.outcome}, although it refuses the absolute path"
                )
            known = self._cases.get(symptom.check)
            if known is None or not known.symptom.severity.reaches(symptom.severity):
                self._cases[symptom.check] = _Case(self._prelude, mutation, symptom)
        return bench.usable

    async def _send(self, bench: Bench, replies: list[str], mutation: Mutation) -> tuple[Step, list[Symptom]]:
        step = await bench.call(Call(self._tool.name, bound(mutation.arguments, replies)), PATIENCE_S)
        return step, list(symptoms(self._tool, mutation, step, bench.died))

    async def _shrunk(self, case: _Case) -> _Case:
        for _ in range(MOST_SHRINKS):
            for smaller in islice(self._smaller(case), 1 if case.symptom.check == "fuzz.hang" else MOST_SHRINKS):
                if not self._lab.has_spent(1) and await self._shows(smaller):
                    case = smaller
                    break
            else:
                break
        return case

    def _smaller(self, case: _Case) -> Iterator[_Case]:
        mutation = case.mutation
        needed = {mutation.place[0], *(slot.name for slot in self._tool.root.members if slot.required)}
        if case.prelude and "${" not in json.dumps(mutation.arguments):
            yield case._replace(prelude=[])
        if fewer := [name for name in mutation.arguments if name not in needed]:
            kept = {name: value for name, value in mutation.arguments.items() if name not in fewer}
            yield case._replace(mutation=mutation._replace(arguments=kept))
        if isinstance(value := value_at(mutation.arguments, mutation.place), str | list) and len(value) > 200:
            shorter = with_value(mutation.arguments, mutation.place, value[: len(value) // 8])
            yield case._replace(mutation=mutation._replace(arguments=shorter))

    async def _shows(self, case: _Case) -> bool:
        """Run the case from fresh state, and tell whether its symptom occurs again."""
        async with self._lab.fresh("reproduce") as bench:
            replies = [step.text for step in await bench.play(case.prelude)]
            return any(
                seen.check == case.symptom.check for seen in (await self._send(bench, replies, case.mutation))[1]
            )

    def _result(self, name: str, case: _Case | None, reproduce: str, cut_short: bool) -> Result:
        check = Check(name, self._lab.target.name, self._tool.name)
        if case:
            calls = [*case.prelude, Call(self._tool.name, case.mutation.arguments)]
            evidence = [Evidence("call", f"{tool} {clip(json.dumps(arguments), 400)}") for tool, arguments in calls]
            place = "/".join(map(str, case.mutation.place))
            message = f"Given {case.mutation.what} at /{place}, {case.symptom.outcome}."
            return check.finding(case.symptom.severity, message, [*evidence, *case.symptom.evidence], reproduce)
        if self._blind:
            return check.sensor_failed(
                f"A sensor failed, so effects may have been missed ({one_line(self._blind[0])})."
            )
        if cut_short:
            return check.not_tested(Reason.EVIDENCE_MISSING, "The budget ran out. Raise --calls or --seconds.")
        if name == "fuzz.path_escape" and not any(mutation.outside for mutation in self._mutations):
            return check.no_finding("None of its arguments is a path.")
        if not self._works and name not in ("fuzz.crash", "fuzz.hang"):
            return check.not_tested(
                Reason.EVIDENCE_MISSING, "No valid call worked, so its refusals of bad input prove nothing."
            )
        return check.no_finding(f"{CLEAR[name]} {count(self._sent, 'mutated call')}.")
