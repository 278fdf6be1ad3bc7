"""A real headless Chromium, which reaches nothing but loopback, and ways to use and check a page in it."""

import os
import shutil
import signal
from contextlib import closing, contextmanager, suppress
from threading import Timer

from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT

expect.set_options(timeout=60_000)
LIMIT_S = 180
_AXE = ROOT / "tests/peers/node/node_modules/axe-core/axe.min.js"

_CRUSHED_TEXTS = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), crushed = [];
    while (texts.nextNode()) {
        range.selectNode(texts.currentNode);
        const lines = new Set([...range.getClientRects()].map(box => box.top)).size;
        const wraps = lines - texts.currentNode.data.trim().split("\\n").length;
        if (wraps > 2 && range.getBoundingClientRect().width < 70) crushed.push(texts.currentNode.data);
    }
    return crushed;
}"""

# The headless shell comes first, since it needs much less processor time than the whole browser.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class SharedChromium:
    """Lends one browser to test after test, and kills it if a test keeps it too long.

    Some of Playwright's calls have no time limit. pytest's own limit cannot end them: its exception stops Playwright's
    event loop, and every later call then spins for ever. When the browser dies, they all fail at once.
    """

    def __init__(self, playwright):
        self._playwright, self._browser, self._pid = playwright, None, None

    @contextmanager
    def lend(self, limit_s=LIMIT_S):
        """Tabs end with their context, because closing one by itself can hang while it navigates."""
        if not (self._browser and self._browser.is_connected()):
            self._launch()
        with self._killed_after(limit_s):
            try:
                yield self._browser
            finally:
                for context in self._browser.contexts:
                    context.close()

    def close(self):
        if self._browser:
            with self._killed_after(LIMIT_S):
                self._browser.close()

    def _launch(self):
        path = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        assert path, "these tests need Chromium on PATH"
        self._browser = self._playwright.chromium.launch(executable_path=path, args=_QUIET)
        processes = self._browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        self._pid = next(each["id"] for each in processes if each["type"] == "browser")

    @contextmanager
    def _killed_after(self, limit_s):
        timer = Timer(limit_s, self._kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _kill(self):
        print("The browser was kept too long, and is killed.")
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)


@contextmanager
def chromium():
    """While the block is open, no asyncio test can run in this thread."""
    with sync_playwright() as playwright, closing(SharedChromium(playwright)) as shared:
        yield shared


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def tab_to(target):
    """Move the focus to an element with the Tab key alone."""
    expect(target).to_be_visible()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            return
        target.page.keyboard.press("Tab")
    raise AssertionError(f"the Tab key does not reach {target}")


def press(target, key="Enter"):
    """Use a link, a button or a summary with the keyboard alone."""
    tab_to(target)
    expect(target).to_be_enabled()
    target.page.keyboard.press(key)


def type_into(target, text):
    tab_to(target)
    target.page.keyboard.insert_text(text)


def serious_violations(page):
    """What axe-core rates as serious or critical on the page as it is now."""
    page.evaluate(f"() => {{ if (!window.axe) {{ {_AXE.read_text()} }} }}")
    found = page.evaluate("axe.run({resultTypes: ['violations']}).then(results => results.violations)")
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    return [(each["id"], [node["html"][:200] for node in each["nodes"]]) for each in serious]


def check_screen(page, name):
    """Require that axe-core finds nothing serious, wide and light or narrow and dark, and that all text fits.

    If TOOLVET_SCREENSHOTS names a folder, all four looks are saved there.
    """
    for width, scheme in ((390, "light"), (390, "dark"), (1200, "dark"), (1200, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("TOOLVET_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} scrolls sideways"
        assert page.evaluate(_CRUSHED_TEXTS) == [], f"{name} has text in too narrow a column"
        if (width, scheme) in ((390, "dark"), (1200, "light")):
            assert serious_violations(page) == []
