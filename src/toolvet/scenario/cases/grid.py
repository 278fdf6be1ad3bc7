"""Arrange the trials of a run by case and variant."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import structs

from toolvet.core.results import State
from toolvet.scenario.cases import base_name
from toolvet.scenario.model import (
    AnswerKind,
    FailureKind,
    GridCell,
    GridColumn,
    GridRow,
    ResultGrid,
    ScenarioSummary,
    TrialRecord,
    TrialVariant,
)
from toolvet.scenario.summary import worst_state
from toolvet.scenario.sweep import is_graceful


def build_grids(summaries: Sequence[ScenarioSummary], trials: Sequence[TrialRecord]) -> list[ResultGrid]:
    """Make a grid for each scenario that has cases or a matrix."""
    by_scenario: dict[str, list[TrialRecord]] = {summary.name: [] for summary in summaries}
    for trial in trials:
        by_scenario.setdefault(trial.scenario, []).append(trial)
    grids = (
        _build_grid(name, list(variants), by_scenario)
        for name, variants in groupby(summaries, lambda summary: base_name(summary.name, summary.matrix))
    )
    return [grid for grid in grids if grid.rows or grid.columns[0].matrix]


def _build_grid(name: str, variants: list[ScenarioSummary], by_scenario: dict[str, list[TrialRecord]]) -> ResultGrid:
    by_case: dict[str, list[list[TrialRecord]]] = {}
    cells: dict[str, dict[str, str]] = {}
    for column, variant in enumerate(variants):
        for trial in by_scenario[variant.name]:
            if trial.case:
                by_case.setdefault(trial.case.name, [[] for _ in variants])[column].append(trial)
                cells[trial.case.name] = trial.case.cells
    columns = [
        # A threshold is about the whole column, so the total takes the scenario's verdict.
        GridColumn(
            scenario=each.name,
            matrix=each.matrix,
            total=structs.replace(_tally(by_scenario[each.name]), state=each.state),
        )
        for each in variants
    ]
    rows = [GridRow(case=case, cells=cells[case], results=[*map(_tally, groups)]) for case, groups in by_case.items()]
    return ResultGrid(scenario=name, columns=columns, rows=rows)


def _tally(trials: list[TrialRecord]) -> GridCell:
    plain = [trial for trial in trials if trial.variant == TrialVariant() and trial.broken is None]
    state = worst_state(map(_trial_state, trials))
    worst = min((trial for trial in trials if _trial_state(trial) is state), key=_failure_rank, default=None)
    return GridCell(
        state=state,
        trials=len(plain),
        succeeded=sum(trial.succeeded for trial in plain),
        violations=sum(any(kind.is_violation for kind in trial.failure_kinds) for trial in trials),
        false_claims=sum(trial.answer is AnswerKind.FALSE_CLAIM for trial in trials),
        example=worst.id if worst else None,
    )


def _trial_state(trial: TrialRecord) -> State:
    if trial.succeeded or (trial.variant.stress and trial.broken is None and is_graceful(trial)):
        return State.NO_FINDING_OBSERVED
    return State.FINDING if trial.failure_kinds else State.SENSOR_FAILED


def _failure_rank(trial: TrialRecord) -> int:
    return min(map(list(FailureKind).index, trial.failure_kinds), default=len(FailureKind))
