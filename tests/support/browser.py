"""A real headless Chromium, which reaches nothing but loopback, and ways to use and check a page in it."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT

expect.set_options(timeout=60_000)
_AXE = ROOT / "tests/peers/node/node_modules/axe-core/axe.min.js"

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    """While the block is open, no asyncio test can run in this thread."""
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert path, "these tests need Chromium on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_QUIET) as browser:
        yield browser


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
    """Require that axe-core finds nothing serious, wide and light or narrow and dark, and that no width overflows.

    If TOOLVET_SCREENSHOTS names a folder, all four looks are saved there.
    """
    for width, scheme in ((390, "light"), (390, "dark"), (1200, "dark"), (1200, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("TOOLVET_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} scrolls sideways"
        if (width, scheme) in ((390, "dark"), (1200, "light")):
            assert serious_violations(page) == []
