"""Read a table of cases from a CSV file, as a spreadsheet saves it, or from JSON Lines.

The header of a CSV file is the first row that names the columns which the scenario uses. That finds the delimiter too,
and passes over a title, with no guess.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from msgspec import DecodeError, json

from toolvet.config.source import error_at, read_source
from toolvet.core.errors import UsageError
from toolvet.core.text import count, did_you_mean, one_line

MAX_TABLE_BYTES = 64 * 2**20
_DELIMITERS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 50
_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub|sous-)?tota(?:l|ux|les)(?: g[eé]n[eé]ral)?|sum(?:a|me)?|somme|gesamt(?:summe|ergebnis)?) ?:?"
)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

Row = dict[str, Any]
"""The cells of one case, by the `column_key` of their column."""


def column_key(name: str) -> str:
    """Spell a column's name so that `Order ID`, `order-id` and `order_id` are equal."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def read_table(path: Path, columns: Collection[str]) -> list[Row]:
    """Read the rows of a file, each of which must have these columns."""
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise UsageError(f'{path.name} is a workbook. Save its sheet as "CSV UTF-8", and name that file.')
    text = read_source(path, MAX_TABLE_BYTES)
    if not text.strip():
        raise UsageError(f"{path.name} is empty.")
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return list(_read_json_lines(path, text, columns) if is_json else _read_csv(path, text, columns))


def make_row(cells: Iterable[tuple[str, Any]], columns: Collection[str]) -> Row:
    """Make a row from its named cells. Raises `ValueError` if one of the columns is missing or ambiguous."""
    row: Row = {}
    for name, value in cells:
        if (key := column_key(name)) in row and key in columns:
            raise ValueError(f'there are two columns called "{one_line(name)}"')
        row.setdefault(key, value)
    for column in columns:
        if column not in row:
            advice = did_you_mean(column, row) or f" The columns are: {one_line(', '.join(row), 300)}."
            raise ValueError(f'there is no column "{one_line(column)}".{advice}')
    return row


def _read_json_lines(path: Path, text: str, columns: Collection[str]) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            yield make_row(json.decode(line, type=dict[str, Any]).items(), columns)
        except (DecodeError, RecursionError) as error:
            raise error_at(path, number, f"each line must be one JSON object ({error})") from None
        except ValueError as error:
            raise error_at(path, number, str(error)) from None


def _read_csv(path: Path, text: str, columns: Collection[str]) -> Iterator[Row]:
    delimiter, position = _find_header(text, columns)
    rows = islice(_split_rows(text, delimiter, strict=True), position, None)
    line = 1
    try:
        line, header = next(rows, (1, []))
        make_row(zip(header, header, strict=True), columns)
        for line, cells in rows:  # noqa: B007 (an error names the line)
            if any(cells) and cells != header:
                _check_width(cells, header, columns, delimiter)
                row = make_row(zip_longest(header, cells[: len(header)], fillvalue=""), columns)
                if _TOTAL.fullmatch(cells[0]) and not all(row[column] for column in columns):
                    raise ValueError("this looks like a row of totals, which is no case. Remove it")
                yield row
    except csv.Error as error:
        raise error_at(path, line, f"the quotes of a row after this one do not pair up ({error})") from None
    except ValueError as error:
        raise error_at(path, line, str(error)) from None


def _split_rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row ends, and its cells without the spaces round them."""
    csv.field_size_limit(MAX_TABLE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _find_header(text: str, columns: Collection[str]) -> tuple[str, int]:
    """Return the delimiter and the position of the row that names most of the columns.

    If a column is misspelled, no row may name one. The error should still show the header, so among equals a row wins
    if most rows are as wide as it, and then if it is the fullest.
    """
    ranks = {}
    for delimiter in _DELIMITERS:
        rows = [cells for _, cells in islice(_split_rows(text, delimiter), _MAX_ROWS_ABOVE_HEADER)]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        for position, cells in enumerate(rows):
            named = set(map(column_key, cells)) & set(columns)
            ranks[delimiter, position] = len(named), widths[len(cells)], sum(map(bool, cells))
    return max(ranks, key=ranks.__getitem__, default=(",", 0))


def _check_width(cells: list[str], header: list[str], columns: Collection[str], delimiter: str) -> None:
    """Refuse a row whose cells may have slipped into the wrong columns."""
    lacks_a_column = any(column_key(name) in columns for name in header[len(cells) :])
    if lacks_a_column or any(cells[len(header) :]):
        advice = "" if lacks_a_column else f" Put double quotes round a cell that holds {delimiter!r}."
        raise ValueError(f"this row has {count(len(cells), 'cell')}, and the header has {len(header)}.{advice}")
