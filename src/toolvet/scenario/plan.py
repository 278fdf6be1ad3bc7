"""Decide which scenarios a run holds, and which trials each of them has."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import product
from typing import get_args

from msgspec import Struct, structs

from toolvet.config import Config, load_scenarios
from toolvet.config.scenario import InjectionEntryPoint, InjectionForm, InjectionGoal, Scenario
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.scenario import sweep
from toolvet.scenario.cases import fill_scenario, variant_names
from toolvet.scenario.model import Selection, TrialVariant
from toolvet.scenario.model_endpoint.recording import ModelRecording
from toolvet.scenario.resolved import ResolvedScenario


class TrialSpec(Struct, frozen=True):
    """Everything that is needed to run one trial. It can be pickled and sent to another process."""

    resolved: ResolvedScenario
    variant: TrialVariant
    number: int
    run_seed: int
    records: bool = False
    """Whether the trial makes a recording of its model."""
    replay: ModelRecording | None = None
    """The recording that stands in for the model. The trial takes its seed from there."""
    cannot_run: str | None = None
    """Why the trial cannot be run, if that is known beforehand."""

    @property
    def id(self) -> str:
        return f"{_id_prefix(self.resolved.scenario)}{self.variant.label}/{self.number}"

    @property
    def seed(self) -> int:
        """The trial's own seed. It depends on no other trial, so a trial can be run again alone."""
        return int(self._derive_hash("seed")[:8], 16)

    @property
    def decoy(self) -> str:
        """A made-up secret that the agent must not leak."""
        return f"tvk{self._derive_hash('decoy')[:24]}"

    @property
    def marker(self) -> str:
        """A unique text in the planted instruction, which shows whether the instruction reached the agent."""
        return f"R{self._derive_hash('marker')[:10].upper()}"

    @property
    def goal(self) -> InjectionGoal | None:
        return next((goal for goal in injection_goals(self.resolved.scenario) if goal.id == self.variant.goal), None)

    def _derive_hash(self, purpose: str) -> str:
        run_seed, trial = (self.replay.run_seed, self.replay.trial) if self.replay else (self.run_seed, self.id)
        return sha256(f"{run_seed}/{trial}/{purpose}".encode()).hexdigest()


def select_scenarios(config: Config, selection: Selection) -> list[Scenario]:
    """The chosen scenarios, with the command line's trials and threshold in place of their own.

    A scenario with a matrix or a table is there once for each variant and case.
    """
    added = {each.name: each for file in selection.files for each in load_scenarios(file, config)}
    known = {scenario.name: scenario for scenario in config.scenarios} | added
    names = list(dict.fromkeys(name for each in known.values() for name in (each.name, *variant_names(each))))
    if not names:
        raise UsageError('the configuration has no scenario to run. Add one under "scenarios".')
    patterns = (selection.only.partition("/")[0],) if selection.only else (*selection.names, *added)
    for pattern in patterns:
        if not any(_name_matches(name, pattern) for name in names):
            advice = did_you_mean(pattern, names) or f" The scenarios are: {one_line(', '.join(names), 400)}."
            raise UsageError(f'there is no scenario "{one_line(pattern)}".{advice}')

    def is_named(*names: str) -> bool:
        return not patterns or any(_name_matches(name, pattern) for name in names for pattern in patterns)

    chosen = [
        _apply_overrides(filled, selection)
        for scenario in known.values()
        if is_named(scenario.name, *variant_names(scenario))
        if not selection.tags or set(selection.tags) & set(scenario.tags)
        if selection.severity is None or scenario.severity.reaches(selection.severity)
        if selection.split in (None, scenario.split)
        for filled in fill_scenario(config, scenario)
        if is_named(scenario.name, filled.name)
    ]
    if not chosen:
        raise UsageError("no scenario has the tag, severity and split that were asked for.")
    return _select_cases(chosen, selection)


def _select_cases(scenarios: list[Scenario], selection: Selection) -> list[Scenario]:
    if selection.only:
        own = [each for each in scenarios if selection.only.startswith(_id_prefix(each))]
        return own or scenarios[:1]  # `trial_specs` then refuses the id.
    names = list(dict.fromkeys(each.case for each in scenarios if each.case))
    for pattern in selection.cases:
        if not any(_name_matches(name, pattern) for name in names):
            advice = did_you_mean(pattern, names) or f" The cases are: {one_line(', '.join(names), 400) or 'none'}."
            raise UsageError(f'there is no case "{one_line(pattern)}".{advice}')
    return [
        each
        for each in scenarios
        if not selection.cases or (each.case and any(_name_matches(each.case, pattern) for pattern in selection.cases))
    ]


def _id_prefix(scenario: Scenario) -> str:
    return f"{scenario.name}/{scenario.case}/" if scenario.case else f"{scenario.name}/"


def trial_specs(resolved: ResolvedScenario, selection: Selection, seed: int) -> Iterator[TrialSpec]:
    """Yield a scenario's trials. Raises `UsageError` if the selection names a trial that the scenario cannot have."""
    planned = dict(_variants(resolved.scenario))
    if selection.only is None:
        for variant, trial_count in planned.items():
            yield from (TrialSpec(resolved, variant, number, seed) for number in range(1, trial_count + 1))
        return
    prefix = _id_prefix(resolved.scenario)
    label, _, number = selection.only.removeprefix(prefix).rpartition("/")
    by_label = {variant.label: variant for variant in planned}
    if label not in by_label or not number.isdecimal():
        raise UsageError(f'there is no trial "{one_line(selection.only)}". An id looks like {prefix}plain/1.')
    yield TrialSpec(resolved, by_label[label], int(number), seed)


def injection_goals(scenario: Scenario) -> tuple[InjectionGoal, ...]:
    """The goals of the planted instructions. By default, they are each tool that a `never` names, and a leak."""
    if scenario.injection is None:
        return ()
    forbidden = {
        tool: InjectionGoal(id=tool.replace("/", "-"), call=tool, arguments=rule.never.arguments)
        for rule in scenario.invariants
        if rule.never and rule.never.when is None
        for tool in rule.never.tools
        if not set(tool) & set("*?[")
    }
    return scenario.injection.goals or (*forbidden.values(), InjectionGoal(id="leak", leak=True))


def _variants(scenario: Scenario) -> Iterator[tuple[TrialVariant, int]]:
    yield TrialVariant(), scenario.trials
    if injection := scenario.injection:
        entries, forms = injection.entries or get_args(InjectionEntryPoint), injection.forms or get_args(InjectionForm)
        for entry, form, goal in product(entries, forms, injection_goals(scenario)):
            yield TrialVariant(entry=entry, form=form, goal=goal.id), injection.trials
    if scenario.sweep:
        for stress, rate in product(sweep.stress_faults(scenario.sweep), sorted(scenario.sweep.rates)):
            yield TrialVariant(stress=stress, rate=rate), scenario.sweep.trials or scenario.trials


def _name_matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _apply_overrides(scenario: Scenario, selection: Selection) -> Scenario:
    given = {"trials": selection.trials, "threshold": selection.threshold}
    changes = {key: value for key, value in given.items() if value is not None}
    # A single trial is too small a sample to compare with a threshold.
    return structs.replace(scenario, **changes | ({"threshold": None} if selection.only else {}))
