"""Note which case a trial ran on, and find that case again in a table that may have been edited since."""

from collections.abc import Iterable
from hashlib import sha256

from msgspec import json

from toolvet.config import expand
from toolvet.config.scenario import Scenario
from toolvet.core.text import clip
from toolvet.scenario.model import TrialCase, TrialRecord
from toolvet.scenario.resolved import ResolvedScenario


def describe_case(resolved: ResolvedScenario) -> TrialCase | None:
    scenario = resolved.scenario
    if scenario.case is None:
        return None
    mask = resolved.make_masker("decoy").text
    return TrialCase(
        name=scenario.case,
        cells={column: clip(mask(text)) for column, text in _input_cells(scenario).items()},
        digest=_digest(scenario),
        task=clip(mask(scenario.task.replace("$${", "${")), 2_000),
    )


class CaseIndex:
    """Finds the scenario by which a stored trial is judged again.

    Sorting a sheet renumbers its rows, so a case is known by the cells that shaped its trials. Its name only decides
    among rows that differ in nothing but what they expect.
    """

    def __init__(self, resolved_scenarios: Iterable[ResolvedScenario]) -> None:
        self._cases: dict[tuple[str, str | None], dict[str | None, ResolvedScenario]] = {}
        for resolved in resolved_scenarios:
            scenario = resolved.scenario
            self._cases.setdefault((scenario.name, scenario.case and _digest(scenario)), {})[scenario.case] = resolved

    def find(self, trial: TrialRecord) -> ResolvedScenario | None:
        case = trial.case
        alike = self._cases.get((trial.scenario, case.digest if case else None), {})
        return next(iter(alike.values())) if len(alike) == 1 else alike.get(case.name if case else None)


def _input_cells(scenario: Scenario) -> dict[str, str]:
    assert isinstance(scenario.cases, dict) and scenario.case
    return {column: expand(str(text)) for column, text in scenario.cases[scenario.case].items()}


def _digest(scenario: Scenario) -> str:
    return sha256(json.encode(_input_cells(scenario), order="sorted")).hexdigest()[:12]
