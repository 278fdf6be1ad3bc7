"""The Traces tab: the project's trace files, and each of them with a row for every call."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from os import stat_result
from pathlib import Path
from typing import Any

from aiohttp import web

from toolvet.config import Config
from toolvet.config.tracing import find_traces
from toolvet.core.errors import UsageError
from toolvet.core.text import count, one_line
from toolvet.core.trace import Header, Integrity, verify
from toolvet.core.trace.file import is_being_written
from toolvet.core.trace.reader import read_lines
from toolvet.report import timeline
from toolvet.ui.site import SITE, Site
from toolvet.ui.trace_rows import RowFilter, TraceRow, TraceRows

PAGE_SIZE = 100
MAX_INLINE_BYTES = 20_000
"""A larger row is shown in full only on a page of its own, so that a few large replies cannot stall the list."""


def trace_key(config: Config, path: Path) -> str:
    """Return the name by which the page's links refer to a trace file."""
    if path.is_relative_to(config.data_folder):
        return str(path.relative_to(config.data_folder))
    return f"./{path.relative_to(config.folder)}" if path.is_relative_to(config.folder) else str(path)


def find_trace_files(config: Config) -> dict[str, Path]:
    stored = (
        path for each in ("dossiers/*/*.jsonl", "runs/*/trials/*.jsonl") for path in config.data_folder.glob(each)
    )
    return {trace_key(config, path): path for path in (*find_traces(config), *stored)}


async def _list_traces(request: web.Request) -> web.Response:
    site, wanted = request.app[SITE], request.query.get("name", "")
    files: list[tuple[str, stat_result]] = []
    for name, path in find_trace_files(site.config).items():
        if wanted.casefold() in name.casefold():
            with site.skip_damaged(f"The trace {name}"):
                files.append((name, path.stat()))
    files.sort(key=lambda each: (each[0].startswith("runs/"), -each[1].st_mtime))
    number, pages = _choose_page(request.query.get("page", ""), len(files))
    shown = files[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
    return site.render("traces", files=shown, number=number, pages=pages, filters={"name": wanted})


async def _show_trace(request: web.Request) -> web.Response:
    return await asyncio.to_thread(_render_trace, request.app[SITE], request.query)


def _render_trace(site: Site, query: Mapping[str, str]) -> web.Response:
    name = query.get("file", "")
    if (path := find_trace_files(site.config).get(name)) is None:
        raise UsageError("there is no such trace. The Traces tab lists those that there are.")
    _, header, _ = next(read_lines(path), (1, b"", True))
    trace = _cached_rows(path, header, path.stat().st_ino, _final_change(path))
    with trace.lock:
        trace.update(path)
        common: dict[str, Any] = {"file": name, "notes": _describe_state(path, trace), "as_json": timeline.as_json}
        if "row" in query:
            return site.render("trace_row", row=_find_row(trace, "event", query["row"]), **common)
        filters = {key: query.get(key, "") for key in ("file", "text", "tool", "problems")}
        row_filter = RowFilter(filters["text"], filters["tool"], bool(filters["problems"]))
        rows = list(filter(row_filter.matches, trace.rows)) if any(row_filter) else trace.rows
        number, pages = _choose_page(query.get("page", ""), len(rows))
        target, jump_error = None, ""
        if kind := next((kind for kind in ("call", "event") if query.get(kind)), None):
            try:
                target = _find_row(trace, kind, query[kind])
            except UsageError as error:
                jump_error = str(error)
            else:
                rows, filters = trace.rows, dict.fromkeys(filters, "") | {"file": name}
                number, pages = _choose_page(str(rows.index(target) // PAGE_SIZE + 1), len(rows))
        return site.render(
            "trace",
            rows=rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE],
            matching=len(rows),
            trace=trace,
            number=number,
            pages=pages,
            filters=filters,
            target=target,
            jump_error=jump_error,
            earlier_file=_earlier_file(site.config, path, trace),
            max_inline_bytes=MAX_INLINE_BYTES,
            **common,
        )


def _earlier_file(config: Config, path: Path, trace: TraceRows) -> str | None:
    """Return the key of the file that was rotated away before this one, if it is still there."""
    header = trace.rows[0].first if trace.rows else None
    earlier = path.parent / header.previous_file if isinstance(header, Header) and header.previous_file else None
    return trace_key(config, earlier) if earlier in find_traces(config) and earlier else None


def _final_change(path: Path) -> int | None:
    """When the file was last changed, or None while a writer appends to it."""
    return None if is_being_written(path) else path.stat().st_mtime_ns


@lru_cache(1)
def _cached_rows(path: Path, *identity: object) -> TraceRows:
    """Keep the rows of the trace that was last shown, for as long as its file only grows."""
    return TraceRows()


def _find_row(trace: TraceRows, kind: str, wanted: str) -> TraceRow:
    """Find a row by the number or the id of its call, or by the number of one of its events."""
    wanted = wanted.strip().removeprefix("#")
    if kind == "call":
        found = (row for row in trace.calls if wanted in (str(row.number), row.first.call))
    else:
        found = (row for row in trace.rows if any(str(event.seq) == wanted for event in row.events))
    if row := next(found, None):
        return row
    raise UsageError(f'there is no {kind} "{one_line(wanted, 40)}". This file has {count(len(trace.calls), "call")}.')


def _choose_page(wanted: str, items: int) -> tuple[int, int]:
    """Return the nearest page that exists, and the number of pages."""
    pages = max(-(-items // PAGE_SIZE), 1)
    return min(max(int(wanted[:18]), 1), pages) if wanted.isdecimal() else 1, pages


def _describe_state(path: Path, trace: TraceRows) -> list[tuple[str, str]]:
    """Say what a reader must know before trusting the rows, as pairs of a tone and a sentence."""
    notes = []
    if damaged := trace.follower.damaged_lines:
        lines = f"Line {damaged[0]}" + (f" and {count(len(damaged) - 1, 'other line')}" if damaged[1:] else "")
        notes.append(("error", f"This trace is damaged. {lines} could not be read, and the rows show all the rest."))
    if (changed := _final_change(path)) is None:
        notes.append(("note", "This trace is still being written. Reload the page to see what was added."))
    elif problem := _integrity_problem(path, changed):
        notes.append(problem)
    return notes


@lru_cache(1)
def _integrity_problem(path: Path, changed_ns: int) -> tuple[str, str] | None:
    try:
        verification = verify(path)
    except UsageError as error:
        return "error", str(error)
    if verification.integrity is Integrity.WHOLE:
        return None
    tone = "error" if verification.integrity is Integrity.ALTERED else "warning"
    return tone, f"This trace is {verification.integrity}: {verification.detail}."


ROUTES = [web.get("/traces", _list_traces), web.get("/trace", _show_trace)]
