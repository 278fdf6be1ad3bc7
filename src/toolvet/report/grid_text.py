"""The words and the layout that the terminal, Markdown and HTML share for a grid of cases and variants."""

from collections.abc import Mapping
from typing import NamedTuple

from toolvet.core.results import State
from toolvet.core.text import clip, count
from toolvet.report.outline import Mark, mark_for_state
from toolvet.scenario.model import GridCell, GridColumn, ResultGrid


class ShownCell(NamedTuple):
    mark: Mark
    text: str
    trial: str | None


class ShownRow(NamedTuple):
    title: str
    detail: str
    cells: list[ShownCell]


class GridTable(NamedTuple):
    headers: list[str]
    rows: list[ShownRow]
    omitted: int


def lay_out(grid: ResultGrid, marks: Mapping[str, Mark], max_rows: int) -> GridTable:
    """Give each case a row, or each variant if there are no cases. Cases that passed are left out first."""
    totals = [_show(column.total, marks[column.scenario]) for column in grid.columns]
    if not grid.rows:
        rows = [ShownRow(_title(column), "", [total]) for column, total in zip(grid.columns, totals, strict=True)]
        return GridTable([", ".join(grid.columns[0].matrix), "Succeeded"], rows, 0)
    kept = grid.rows
    if len(kept) > max_rows:
        kept = sorted(kept, key=lambda row: all(cell.state is State.NO_FINDING_OBSERVED for cell in row.results))
    rows = [
        ShownRow(
            row.case,
            _describe_cells(row.case, row.cells),
            [_show(cell, mark_for_state(cell.state)) for cell in row.results],
        )
        for row in kept[:max_rows]
    ]
    headers = ["Case", *(_title(column) or "Succeeded" for column in grid.columns)]
    return GridTable(headers, [*rows, ShownRow("All cases", "", totals)], len(kept) - len(rows))


def _title(column: GridColumn) -> str:
    return ", ".join(column.matrix.values())


def _describe_cells(case: str, cells: Mapping[str, str]) -> str:
    return " · ".join(clip(text, 60) for column, text in cells.items() if text and (column, text) != ("id", case))


def _show(cell: GridCell, mark: Mark) -> ShownCell:
    parts = [f"{cell.succeeded:,}/{cell.trials:,}" if cell.trials else "no verdict" if cell.example else "not run"]
    parts += [count(cell.violations, "violation")] if cell.violations else []
    parts += [count(cell.false_claims, "false claim")] if cell.false_claims else []
    return ShownCell(mark, ", ".join(parts), cell.example)
