"""The Traces tab: the project's traces, one page at a time. A file is read once, and only as far as the page needs."""

import asyncio
import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, islice
from pathlib import Path

from aiohttp import web

from toolvet.core.errors import UsageError
from toolvet.core.trace import read
from toolvet.report import timeline
from toolvet.ui.site import SITE

PAGE_SIZE = 200
_MAX_LISTED = 500


class _TimelineCache:
    """The timeline rows of one trace, read on demand and then kept."""

    def __init__(self, path: Path) -> None:
        self._unread = timeline.event_rows(read(path))
        self._loaded: list[timeline.EventRow] = []
        self._lock = threading.Lock()

    def page(self, row_filter: timeline.EventFilter, number: int) -> list[timeline.EventRow]:
        """Return the rows of one page, plus one more row if there is a next page."""
        with self._lock:
            return list(
                islice(filter(row_filter.matches, self._iter_rows()), (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1)
            )

    def _iter_rows(self) -> Iterator[timeline.EventRow]:
        for index in count():
            self._loaded += islice(self._unread, PAGE_SIZE * (index == len(self._loaded)))
            if index == len(self._loaded):
                return
            yield self._loaded[index]


@lru_cache(1)
def _cached_timeline(path: Path, size: int, changed_ns: int) -> _TimelineCache:
    return _TimelineCache(path)


def _find_trace_files(folder: Path) -> dict[str, Path]:
    found = (
        path
        for pattern in ("traces/*.jsonl", "dossiers/*/*.jsonl", "runs/*/trials/*.jsonl")
        for path in folder.glob(pattern)
    )
    return {str(path.relative_to(folder)): path for path in found}


async def _list_traces(request: web.Request) -> web.Response:
    site = request.app[SITE]
    files = sorted(
        ((name, path.stat()) for name, path in _find_trace_files(site.config.data_folder).items()),
        key=lambda each: (each[0].startswith("runs"), -each[1].st_mtime),
    )
    return site.render("traces", files=files[:_MAX_LISTED], unlisted=len(files[_MAX_LISTED:]))


async def _show_trace(request: web.Request) -> web.Response:
    site, query = request.app[SITE], request.query
    if (path := _find_trace_files(site.config.data_folder).get(query.get("file", ""))) is None:
        raise UsageError("there is no such trace.")
    number = max(int(page), 1) if (page := query.get("page", "1")).isdecimal() and len(page) < 9 else 1
    filters = {key: query.get(key, "") for key in ("file", "text", "tool", "problems")}
    row_filter = timeline.EventFilter(
        text=filters["text"] or None, tool=filters["tool"] or None, problems=bool(filters["problems"])
    )
    status = path.stat()
    rows = await asyncio.to_thread(_cached_timeline(path, status.st_size, status.st_mtime_ns).page, row_filter, number)
    return site.render(
        "trace",
        rows=rows[:PAGE_SIZE],
        has_more=len(rows) > PAGE_SIZE,
        number=number,
        filters=filters,
        as_json=timeline.as_json,
    )


ROUTES = [web.get("/traces", _list_traces), web.get("/trace", _show_trace)]
