from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.report.samples import HOSTILE, audited, drifted, hostile
from tests.support.browser import chromium
from toolvet.core.text import format_percent, is_hidden
from toolvet.core.trace.sensor_events import FileAccessed
from toolvet.report import render
from toolvet.report.html.steps import build_timeline


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    @property
    def structure(self):
        return [(tag, attributes.keys() - {"tabindex"}) for tag, attributes in self.elements if tag != "mark"]

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


@pytest.mark.parametrize("sample", [hostile, audited])
@given(text=st.text("<>\"'&/ a=\n{}", min_size=1).filter(str.strip) | st.just(HOSTILE))
def test_no_text_changes_the_structure(sample, text):
    assert Page(render("html", sample(text))).structure == Page(render("html", sample("plain"))).structure


def test_invisible_characters_are_spelled_out():
    html = render("html", hostile())
    assert "\\u202e\\u200b\\U000e0041" in html
    assert not any(map(is_hidden, html.replace("\n", "")))


def test_every_link_leads_to_a_place_in_the_same_file():
    page = Page(render("html", audited()))
    assert len(set(page.values("id"))) == len(page.values("id"))
    assert {f"#{name}" for name in page.values("id")} >= set(page.values("href")) != set()


def test_drift_stands_side_by_side_with_the_changed_words_marked():
    html = render("html", drifted())
    assert "<pre>Export <mark>one</mark> case.</pre>" in html and "<pre>Export <mark>every</mark> case.</pre>" in html


def test_a_partial_share_is_never_rounded_to_0_or_100_percent():
    assert [format_percent(share) for share in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert [format_percent(share, decimals=1) for share in (0.996, 0.9996)] == ["99.6%", ">99.9%"]


def test_in_a_browser_cells_link_to_their_evidence_and_nothing_is_loaded(tmp_path):
    file = tmp_path / "audit.html"
    file.write_text(render("html", audited(HOSTILE)))
    with chromium() as shared, shared.lend(limit_s=120) as browser:
        page, happened = browser.new_page(viewport={"width": 1000, "height": 400}), []
        for event in ("request", "dialog", "console"):
            page.on(event, lambda what: happened.append(what))
        page.goto(file.as_uri())
        cells = page.locator(".matrix a")
        look = "all => all.map(a => (s => [s.border, s.boxShadow, s.backgroundImage].join())(getComputedStyle(a)))"
        assert cells.all_inner_texts() == ["✖", "✓", "!", "?"]
        assert len(set(cells.evaluate_all(look))) == 4
        for cell, evidence in {"✖": "overwrote notes.txt", "✓": "It wrote nothing", "?": "No call worked"}.items():
            cells.get_by_text(cell).click()
            page.locator(":target").get_by_text(evidence).wait_for(state="visible")
        assert "<script>alert(1)</script>" in page.inner_text(".matrix")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert [request.url for request in happened] == [file.as_uri()]


def test_a_timeline_shows_what_an_agent_changed_outside_mcp_and_only_the_reads_that_are_evidence():
    uses = [("read", "/usr/lib/os.py"), ("read", "/etc/passwd"), ("write", "/workspace/stray.txt")]
    events = [
        FileAccessed(seq=seq, action=action, path=path, zone="outside") for seq, (action, path) in enumerate(uses, 1)
    ]
    assert [step.text for step in build_timeline(events, {2})] == ["read /etc/passwd", "changed /workspace/stray.txt"]
