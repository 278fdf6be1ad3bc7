"""The Traces tab: the project's traces, one page at a time. A file is read once, and only as far as the page needs."""

import asyncio
import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, islice
from pathlib import Path

from aiohttp import web

from toolvet.errors import UsageError
from toolvet.report import timeline
from toolvet.trace import read
from toolvet.ui.site import SITE

PAGE = 200
_MOST_LISTED = 500


class _Rows:
    """The timeline rows of one trace, read on demand and then kept."""

    def __init__(self, path: Path) -> None:
        self._unread = timeline.rows(read(path))
        self._read: list[timeline.Row] = []
        self._turn = threading.Lock()

    def page(self, wanted: timeline.Filter, number: int) -> list[timeline.Row]:
        """Return the rows of one page, plus one more row if there is a next page."""
        with self._turn:
            return list(islice(filter(wanted.passes, self._all()), (number - 1) * PAGE, number * PAGE + 1))

    def _all(self) -> Iterator[timeline.Row]:
        for index in count():
            self._read += islice(self._unread, PAGE * (index == len(self._read)))
            if index == len(self._read):
                return
            yield self._read[index]


@lru_cache(1)
def _rows_of(path: Path, size: int, changed_ns: int) -> _Rows:
    return _Rows(path)


def _files(folder: Path) -> dict[str, Path]:
    found = (
        path
        for pattern in ("traces/*.jsonl", "dossiers/*/*.jsonl", "runs/*/trials/*.jsonl")
        for path in folder.glob(pattern)
    )
    return {str(path.relative_to(folder)): path for path in found}


async def _list(request: web.Request) -> web.Response:
    site = request.app[SITE]
    files = sorted(
        ((name, path.stat()) for name, path in _files(site.config.data_folder).items()),
        key=lambda each: (each[0].startswith("runs"), -each[1].st_mtime),
    )
    return site.page("traces", files=files[:_MOST_LISTED], unlisted=len(files[_MOST_LISTED:]))


async def _show(request: web.Request) -> web.Response:
    site, query = request.app[SITE], request.query
    if (path := _files(site.config.data_folder).get(query.get("file", ""))) is None:
        raise UsageError("there is no such trace.")
    number = max(int(page), 1) if (page := query.get("page", "1")).isdecimal() and len(page) < 9 else 1
    filters = {key: query.get(key, "") for key in ("file", "text", "tool", "problems")}
    wanted = timeline.Filter(
        text=filters["text"] or None, tool=filters["tool"] or None, problems=bool(filters["problems"])
    )
    status = path.stat()
    rows = await asyncio.to_thread(_rows_of(path, status.st_size, status.st_mtime_ns).page, wanted, number)
    return site.page(
        "trace", rows=rows[:PAGE], has_more=len(rows) > PAGE, number=number, filters=filters, as_json=timeline.as_json
    )


ROUTES = [web.get("/traces", _list), web.get("/trace", _show)]
