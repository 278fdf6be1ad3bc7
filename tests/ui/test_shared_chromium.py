"""No browser test can hang the suite."""

import pytest
from playwright.sync_api import Error


def test_a_call_that_never_ends_fails_and_the_next_test_gets_a_new_browser(shared_chromium):
    with pytest.raises(Error, match=r"closed|crashed"), shared_chromium.lend(limit_s=2) as browser:
        browser.new_context().new_page().evaluate("new Promise(resolve => window.kept = resolve)")
    with shared_chromium.lend() as browser:
        assert browser.new_context().new_page().evaluate("6 * 7") == 42
