import asyncio
from contextlib import ExitStack, contextmanager
from threading import Thread

import pytest

from tests.support.browser import LIMIT_S, chromium
from tests.ui.evidence import audited_project, runs_project  # noqa: F401 (they are fixtures)
from toolvet.config import find
from toolvet.ui import serve


def pytest_collection_modifyitems(items):
    """The browser's own limit must come before pytest's, which also counts the time of the shared fixtures."""
    for item in items:
        if "shared_chromium" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(2 * LIMIT_S))


@pytest.fixture(scope="package")
def shared_chromium():
    with chromium() as shared:
        yield shared


@pytest.fixture
def browser(shared_chromium):
    with shared_chromium.lend() as browser:
        yield browser


@pytest.fixture
def browser_context(browser):
    context = browser.new_context()
    context.set_default_timeout(60_000)
    return context


@pytest.fixture
def open_page(browser_context):
    """`open_page(folder, "approvals")` serves that folder's page, and gives a tab. `page.home` is its address."""
    with ExitStack() as stack:

        def open_page(folder, path="", read_only=False):
            address = stack.enter_context(_serving(folder, read_only))
            page = browser_context.new_page()
            page.home = address
            page.goto(address + path)
            return page

        yield open_page


@contextmanager
def _serving(folder, read_only):
    """Serve from a thread, which spares each test the start of a process."""
    loop, server = asyncio.new_event_loop(), serve(find(folder), read_only=read_only)
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result(LIMIT_S)
        asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result(LIMIT_S)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(LIMIT_S)
        loop.close()
