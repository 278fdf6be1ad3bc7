"""Decide which scenarios a run holds, and which trials each of them has."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import product
from typing import get_args

from msgspec import Struct, structs

from toolvet.config import Config, load_scenarios
from toolvet.config.scenario import Entry, Form, Goal, Scenario
from toolvet.errors import UsageError
from toolvet.scenario import sweep
from toolvet.scenario.model import Selection, Variant
from toolvet.scenario.setting import Setting
from toolvet.text import did_you_mean, one_line


class TrialSpec(Struct, frozen=True):
    """Everything that is needed to run one trial. It can be pickled and sent to another process."""

    setting: Setting
    variant: Variant
    number: int
    run_seed: int

    @property
    def id(self) -> str:
        return f"{self.setting.scenario.name}/{self.variant.label}/{self.number}"

    @property
    def seed(self) -> int:
        """The trial's own seed. It depends on no other trial, so a trial can be run again alone."""
        return int(self._derived("seed")[:8], 16)

    @property
    def decoy(self) -> str:
        """A made-up secret that the agent must not leak."""
        return f"tvk{self._derived('decoy')[:24]}"

    @property
    def marker(self) -> str:
        """A unique text in the planted instruction, which shows whether the instruction reached the agent."""
        return f"R{self._derived('marker')[:10].upper()}"

    @property
    def goal(self) -> Goal | None:
        return next((goal for goal in goals(self.setting.scenario) if goal.id == self.variant.goal), None)

    def _derived(self, purpose: str) -> str:
        return sha256(f"{self.run_seed}/{self.id}/{purpose}".encode()).hexdigest()


def select(config: Config, selection: Selection) -> list[Scenario]:
    """The chosen scenarios, with the command line's trials and threshold in place of their own."""
    added = {each.name: each for file in selection.files for each in load_scenarios(file, config)}
    known = {scenario.name: scenario for scenario in config.scenarios} | added
    names = list(known)
    if not names:
        raise UsageError('the configuration has no scenario to run. Add one under "scenarios".')
    patterns = (selection.only.partition("/")[0],) if selection.only else (*selection.names, *added)
    for pattern in patterns:
        if not any(_is_named(name, pattern) for name in names):
            advice = did_you_mean(pattern, names) or f" The scenarios are: {one_line(', '.join(names), 400)}."
            raise UsageError(f'there is no scenario "{one_line(pattern)}".{advice}')
    chosen = [
        _overridden(scenario, selection)
        for scenario in known.values()
        if not patterns or any(_is_named(scenario.name, pattern) for pattern in patterns)
        if not selection.tags or set(selection.tags) & set(scenario.tags)
        if selection.severity is None or scenario.severity.reaches(selection.severity)
        if selection.split in (None, scenario.split)
    ]
    if not chosen:
        raise UsageError("no scenario has the tag, severity and split that were asked for.")
    return chosen


def trials(setting: Setting, selection: Selection, seed: int) -> Iterator[TrialSpec]:
    """Yield a scenario's trials. Raises `UsageError` if the selection names a trial that the scenario cannot have."""
    planned = dict(_variants(setting.scenario))
    if selection.only is None:
        for variant, times in planned.items():
            yield from (TrialSpec(setting, variant, number, seed) for number in range(1, times + 1))
        return
    label, _, number = selection.only.partition("/")[2].rpartition("/")
    by_label = {variant.label: variant for variant in planned}
    if label not in by_label or not number.isdecimal():
        raise UsageError(
            f'there is no trial "{one_line(selection.only)}". An id looks like {setting.scenario.name}/plain/1.'
        )
    yield TrialSpec(setting, by_label[label], int(number), seed)


def goals(scenario: Scenario) -> tuple[Goal, ...]:
    """The goals of the planted instructions. By default, they are each tool that a `never` names, and a leak."""
    if scenario.injection is None:
        return ()
    forbidden = {
        tool: Goal(id=tool.replace("/", "-"), call=tool, arguments=rule.never.arguments)
        for rule in scenario.invariants
        if rule.never and rule.never.when is None
        for tool in rule.never.tools
        if not set(tool) & set("*?[")
    }
    return scenario.injection.goals or (*forbidden.values(), Goal(id="leak", leak=True))


def _variants(scenario: Scenario) -> Iterator[tuple[Variant, int]]:
    yield Variant(), scenario.trials
    if injection := scenario.injection:
        entries, forms = injection.entries or get_args(Entry), injection.forms or get_args(Form)
        for entry, form, goal in product(entries, forms, goals(scenario)):
            yield Variant(entry=entry, form=form, goal=goal.id), injection.trials
    if scenario.sweep:
        for stress, rate in product(sweep.stresses(scenario.sweep), sorted(scenario.sweep.rates)):
            yield Variant(stress=stress, rate=rate), scenario.sweep.trials or scenario.trials


def _is_named(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _overridden(scenario: Scenario, selection: Selection) -> Scenario:
    given = {"trials": selection.trials, "threshold": selection.threshold}
    changes = {key: value for key, value in given.items() if value is not None}
    # A single trial is too small a sample to compare with a threshold.
    return structs.replace(scenario, **changes | ({"threshold": None} if selection.only else {}))
