import asyncio
from contextlib import ExitStack, contextmanager
from threading import Thread

import pytest

from tests.support.browser import chromium
from tests.ui.evidence import audited_project, runs_project  # noqa: F401 (they are fixtures)
from toolvet.config import find
from toolvet.ui import serve


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser_context(browser):
    """A test's tabs end with their context, because closing one by itself can hang while it navigates."""
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield context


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
        yield asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
