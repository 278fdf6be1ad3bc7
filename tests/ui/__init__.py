"""The tests of the page. They are a package so that they share one Chromium, and none of them may be `async`."""
