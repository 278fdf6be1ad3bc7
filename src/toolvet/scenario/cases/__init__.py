"""Turn a scenario with `cases` or a `matrix` into one filled scenario for each case and variant.

Each variant of the matrix is a scenario with a name of its own, such as `refund[small,terse]`. The cases of a table
share that name, so that thresholds, rates and comparisons cover the whole table. A filled scenario keeps only its own
case under `cases`, and only its own variant under `matrix`.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from math import prod
from typing import Any

from msgspec import structs

from toolvet.config import Config, expand
from toolvet.config.scenario import Scenario
from toolvet.config.variables import escape_variables, expand_home
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.scenario.cases.filling import CellFiller, cell_text, referenced_names
from toolvet.scenario.cases.table import Row, column_key, make_row, read_table
from toolvet.scenario.resolved import scenario_folder, with_loaded_script

MAX_COMBINATIONS = 100_000
_MAX_LABEL_CHARS = 40


def variant_names(scenario: Scenario) -> list[str]:
    """List the names under which a scenario runs: its own, or one for each variant of its matrix."""
    return [_variant_name(scenario, labels) for labels in product(*_axes(scenario).values())]


def matrix_labels(filled: Scenario) -> dict[str, str]:
    """Return the label of a filled scenario's value on each axis."""
    return {axis: str(next(iter(labels))) for axis, labels in filled.matrix.items()}


def base_name(name: str, labels: Mapping[str, str]) -> str:
    """Return the name under which the configuration lists the scenario that has this variant."""
    return name.rpartition("[")[0] if labels else name


def fill_scenario(config: Config, scenario: Scenario) -> list[Scenario]:
    """Return the scenario for each variant and case. Raises `UsageError` if its table or a reference is wrong."""
    try:
        return list(_fill(config, scenario))
    except (UsageError, ValueError) as error:
        message = str(error) + ("" if str(error).endswith((".", "?")) else ".")
        raise UsageError(f"{scenario.error_prefix}{message}") from None


def _fill(config: Config, scenario: Scenario) -> Iterator[Scenario]:
    if scenario.cases is None and not scenario.matrix:
        # Its other keys may hold any recorded text, such as a script that was made from a trace.
        _check_references([scenario.task, scenario.checks], has_cases=False, axes=())
        yield scenario
        return
    template = structs.replace(with_loaded_script(config, scenario), cases=None, matrix={})
    axes, cases = _axes(scenario), {}
    _check_references(template, has_cases=scenario.cases is not None, axes=[*map(column_key, axes)])
    if scenario.cases is not None:
        cases = _load_cases(config, scenario, referenced_names(template, "case"))
    if (combinations := max(len(cases), 1) * prod(map(len, axes.values()))) > MAX_COMBINATIONS:
        raise ValueError(f"it has {combinations:,} combinations of case and variant. The limit is {MAX_COMBINATIONS:,}")
    inputs = sorted(referenced_names(structs.replace(template, invariants=(), final_state=()), "case"))
    for labels in product(*axes.values()):
        variant = dict(zip(axes, labels, strict=True))
        values = {column_key(axis): axes[axis][label] for axis, label in variant.items()}
        for name, row in cases.items() or [("", {})]:
            try:
                filled = CellFiller(row, values).fill(template)
            except ValueError as error:
                raise ValueError(f'case "{name}": {error}' if cases and not scenario.case else str(error)) from None
            own_case = {name: {column: escape_variables(cell_text(row[column])) for column in inputs}}
            yield structs.replace(
                filled,
                name=_variant_name(scenario, labels),
                cases=own_case if cases else None,
                matrix={axis: (label,) for axis, label in variant.items()},
            )


def _check_references(template: object, *, has_cases: bool, axes: Collection[str]) -> None:
    """Refuse a reference that nothing fills, and a table or an axis that would leave all trials alike."""
    columns, used_axes = referenced_names(template, "case"), referenced_names(template, "matrix")
    if columns and not has_cases:
        raise ValueError(f'it uses ${{case.{min(columns)}}}, but it has no "cases"')
    if has_cases and not columns:
        raise ValueError("it uses no column of its cases. Write ${case.COLUMN} where a cell belongs")
    if unknown := used_axes - set(axes):
        raise ValueError(f'its "matrix" has no axis "{min(unknown)}".{did_you_mean(min(unknown), axes)}')
    if unused := set(axes) - used_axes:
        raise ValueError(
            f"its variants would all be alike, because it never uses ${{matrix.{min(unused)}}}. "
            'Pass that to the agent, as under "args" or "env"'
        )


def _load_cases(config: Config, scenario: Scenario, columns: set[str]) -> dict[str, Row]:
    """Return the rows by their names. A row is named by its key, by its `id` cell, or else by its number."""
    table = scenario.cases or ()
    if isinstance(table, str):
        path = scenario_folder(config, scenario) / expand_home(expand(table, config.variables()))
        rows = read_table(path, columns)
    else:
        given = table.items() if isinstance(table, dict) else enumerate(table, 1)
        rows = [_inline_row(name, cells, columns) for name, cells in given]
    if not rows:
        raise ValueError("its table has no case")
    names = list(table) if isinstance(table, dict) else [cell_text(row.get("id")) for row in rows]
    if any(names) and "" in names:
        raise ValueError(f'row {names.index("") + 1} has no "id", and others have one. Give it one, or remove it')
    return dict(zip(_labels(names), rows, strict=True))


def _inline_row(name: object, cells: Mapping[str, Any], columns: set[str]) -> Row:
    try:
        return make_row(cells.items(), columns)
    except ValueError as error:
        raise ValueError(f'case "{one_line(str(name))}": {error}') from None


def _axes(scenario: Scenario) -> dict[str, dict[str, Any]]:
    """Return the values of each axis of the matrix by their labels."""
    return {
        axis: dict(
            zip(_labels([*map(cell_text, given)]), given.values() if isinstance(given, dict) else given, strict=True)
        )
        for axis, given in scenario.matrix.items()
    }


def _labels(texts: list[str]) -> list[str]:
    """Make labels that can stand in a trial's id. If the texts are empty, long or not distinct, they are numbered."""
    labels = [re.sub(r"[^\w.:@+-]+", "-", text).strip("-") for text in texts]
    are_usable = len(set(labels)) == len(labels) and all(0 < len(label) <= _MAX_LABEL_CHARS for label in labels)
    return labels if are_usable else [str(number) for number in range(1, len(texts) + 1)]


def _variant_name(scenario: Scenario, labels: tuple[str, ...]) -> str:
    return f"{scenario.name}[{','.join(labels)}]" if labels else scenario.name
