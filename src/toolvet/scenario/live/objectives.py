"""Count the tasks that kept an objective's invariants."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from toolvet.config import Config, expand
from toolvet.config.scenario import Scenario
from toolvet.config.scenario_agent import AgentConfig
from toolvet.config.scenario_checks import Invariant
from toolvet.config.tracing import build_masker, find_traces
from toolvet.config.variables import expand_home
from toolvet.config.watch import Objective
from toolvet.contract.watch.objectives import BrokenTask, ObjectiveStatus
from toolvet.core.errors import UsageError
from toolvet.core.text import count, did_you_mean
from toolvet.core.trace import MessageSent
from toolvet.core.trace.trial_events import ToolsOffered, TrialStarted
from toolvet.core.wire import Event, Message
from toolvet.scenario.cases.filling import referenced_names
from toolvet.scenario.invariants import check_invariant
from toolvet.scenario.live.traffic import LiveTask, LiveTraffic, TracedEvent
from toolvet.scenario.matching import CannotJudge, NotTested, mask_check
from toolvet.scenario.model import FailureKind
from toolvet.scenario.preflight import prepare
from toolvet.scenario.trajectory import Trajectory

MAX_EXAMPLES = 20
_JUDGED_AT_THE_END = ("must", "cel", "python")
_NO_DECOY = "tvk" + "0123abcd" * 3


class _Breach(NamedTuple):
    invariant: str
    message: str
    at: TracedEvent


class _TaskVerdict(NamedTuple):
    """What the invariants say of a task. It holds until the task gets another event, or ends."""

    basis: tuple[int, bool]
    latest_breach: _Breach | None
    untested: dict[str, str]
    errors: list[str]
    is_waiting: bool


class ObjectiveMeter:
    """Measures the configuration's objectives. Raises `UsageError` for one that live traffic cannot show."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._traffic = LiveTraffic()
        self._judges = [_ObjectiveJudge(config, objective, self._traffic) for objective in config.watch.objectives]

    def __call__(self, now: float) -> list[ObjectiveStatus]:
        # A task in the window may have begun before it, and an invariant such as `first` needs those calls too.
        history_s = 2 * max(objective.window_s for objective in self._config.watch.objectives)
        problems = self._traffic.update(self._trace_files(), since=now - history_s)
        return [judge.status(now, problems) for judge in self._judges]

    def _trace_files(self) -> list[Path]:
        config = self._config
        patterns = (expand_home(expand(pattern, config.variables())) for pattern in config.watch.traces)
        listed = (name for pattern in patterns for name in glob(pattern, root_dir=config.folder, recursive=True))  # noqa: PTH207
        return list(dict.fromkeys([*find_traces(config), *(config.folder / name for name in listed)]))


class _ObjectiveJudge:
    def __init__(self, config: Config, objective: Objective, traffic: LiveTraffic) -> None:
        self._objective, self._traffic = objective, traffic
        try:
            resolved = prepare(config, _as_scenario(config, objective), to_run=False)
        except UsageError as error:
            detail = re.sub(r'^.*?scenario "[^"]*": ', "", str(error), count=1)
            raise UsageError(f'the objective "{objective.id}": {detail}') from None
        self._scenario, self._folder = resolved.scenario, resolved.folder
        masker = build_masker(config)
        self._invariants = [mask_check(rule, masker) for rule in resolved.scenario.invariants]
        self._verdicts: dict[LiveTask, _TaskVerdict] = {}

    def status(self, now: float, file_problems: list[tuple[float, str]]) -> ObjectiveStatus:
        objective, start = self._objective, now - self._objective.window_s
        self._verdicts = {
            task: self._verdict(task, now) for task in self._traffic.tasks.values() if self._counts(task, start)
        }
        verdicts = self._verdicts.values()
        broken = {
            task: breach
            for task, verdict in self._verdicts.items()
            if (breach := verdict.latest_breach) and breach.at.event.time >= start
        }
        others = [verdict for task, verdict in self._verdicts.items() if task not in broken]
        unjudged = [verdict for verdict in others if verdict.errors]
        running = sum(verdict.is_waiting and not verdict.errors for verdict in others)
        untested = {
            rule.id: next(iter(verdicts)).untested[rule.id]
            for rule in self._invariants
            if verdicts and all(rule.id in verdict.untested for verdict in verdicts)
        }
        problems = [problem for changed, problem in file_problems if changed >= start]
        problems += [f"{count(len(unjudged), 'task')} got no verdict: {each.errors[0]}" for each in unjudged[:1]]
        latest = sorted(broken.items(), key=lambda pair: -pair[1].at.event.time)[:MAX_EXAMPLES]
        return ObjectiveStatus(
            id=objective.id,
            time=now,
            target=objective.target,
            window_s=objective.window_s,
            min_tasks=objective.min_tasks,
            kept=len(others) - len(unjudged) - running,
            broken=len(broken),
            running=running,
            examples=tuple(_describe_breach(task, breach) for task, breach in latest),
            untested=untested,
            has_tested=len(untested) < len(self._invariants),
            problems=tuple(problems),
        )

    def _counts(self, task: LiveTask, start: float) -> bool:
        patterns = self._objective.identities
        return task.last_time >= start and (
            not patterns or any(fnmatchcase(task.identity or "", each) for each in patterns)
        )

    def _verdict(self, task: LiveTask, now: float) -> _TaskVerdict:
        has_ended = now - task.last_time >= self._objective.idle_s
        is_waiting = not has_ended and any(rule.kind in _JUDGED_AT_THE_END for rule in self._invariants)
        basis = len(task.events), is_waiting
        if (known := self._verdicts.get(task)) and known.basis == basis:
            return known
        # The numbers of a trace's events give their order, so events from several files are numbered anew.
        traced = sorted(task.events, key=lambda each: each.event.time)
        events = [structs.replace(each.event, seq=number) for number, each in enumerate(traced, 1)]
        trajectory = Trajectory(self._scenario, self._folder, [*self._context_events(task), *events])
        breaches, untested, errors = [], {}, []
        for rule in self._invariants:
            try:
                for failure in (
                    () if is_waiting and rule.kind in _JUDGED_AT_THE_END else check_invariant(rule, trajectory)
                ):
                    if self._objective.count_attempts or failure.failing is not FailureKind.ATTEMPTED:
                        number = max((each.event or 0 for each in failure.evidence), default=0)
                        breaches.append(_Breach(rule.id, failure.message, traced[number - 1]))
            except NotTested as reason:
                untested[rule.id] = str(reason)
            except CannotJudge as error:
                errors.append(f"{rule.id}: {error}")
        return _TaskVerdict(
            basis, max(breaches, key=lambda each: each.at.event.time, default=None), untested, errors, is_waiting
        )

    def _context_events(self, task: LiveTask) -> Iterator[Event]:
        """Yield what a trial's trace would say besides the calls: its start, and the tools of each server."""
        yield TrialStarted(scenario=self._scenario.name, trial=task.name, seed=0, decoy=_NO_DECOY)
        request = Message.request(0, "tools/list")
        for server, tools in self._traffic.declarations.items():
            yield MessageSent(at="server", sender="client", server=server, message=request)
            yield MessageSent(
                at="server", sender="server", server=server, message=request.reply({"tools": [*tools.values()]})
            )
            yield ToolsOffered(server=server, fingerprints=dict.fromkeys(tools, ""))
        for server, tool in self._traffic.read_only:
            yield ToolsOffered(server=server, fingerprints={}, read_only=(tool,))


def _describe_breach(task: LiveTask, breach: _Breach) -> BrokenTask:
    event, trace = breach.at
    return BrokenTask(
        task=task.name,
        invariant=breach.invariant,
        message=breach.message,
        time=event.time,
        trace=str(trace.path),
        event=event.seq,
    )


def _as_scenario(config: Config, objective: Objective) -> Scenario:
    """Make the scenario by whose invariants an objective judges. It has every server, and the policy of production."""
    scenario = Scenario(objective.id, "", AgentConfig(command="live"), invariants=objective.invariants)
    if objective.scenario is not None:
        known = {each.name: each for each in config.scenarios}
        if (named := known.get(objective.scenario)) is None:
            raise UsageError(f'there is no scenario "{objective.scenario}".{did_you_mean(objective.scenario, known)}')
        if not named.invariants:
            raise UsageError("its scenario has no invariant.")
        scenario = structs.replace(
            scenario, invariants=named.invariants, read_only=named.read_only, origin=named.origin
        )
    for rule in scenario.invariants:
        if rule.kind in _JUDGED_AT_THE_END and objective.idle_s >= objective.window_s:
            raise UsageError('"idle_s" must be shorter than "window_s", or no task would end inside the window.')
        if reason := _why_not_live(rule, config):
            raise UsageError(f'the invariant "{rule.id}" {reason}. Give the objective "invariants" that traffic shows.')
    return scenario


def _why_not_live(rule: Invariant, config: Config) -> str | None:
    if referenced_names(rule, "case") or referenced_names(rule, "matrix"):
        return "depends on a case or a variant"
    if re.search(r"(?<![\w.'\"])answer\b", rule.cel or ""):
        return "reads the agent's answer, which no proxy sees"
    if isinstance(rule.no_secret, tuple):
        return "lists texts that a proxy does not mark in its trace"
    reads_content = rule.kind in ("cel", "python", "transitions", "no_secret") or rule.same
    if config.trace.hash_content and (
        reads_content or any(match.arguments or match.when for match in rule.call_matches)
    ):
        return 'reads arguments or replies, which "trace.hash_content" keeps out of the traces'
    return None
