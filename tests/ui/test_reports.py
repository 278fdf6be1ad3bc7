"""The HTML reports of real runs and a real audit, in Chromium and in Firefox."""

import json
import re
import sys
from importlib.resources import files

import pytest
from playwright.sync_api import expect

from tests.report.samples import drifted
from tests.scenario.project import write
from tests.support import toolvet
from tests.support.browser import check_screen, press
from tests.support.firefox import evaluate_in_firefox
from tests.support.model import model_server
from tests.ui.evidence import run_ids
from toolvet.report import render

PHONE = {"width": 390, "height": 800}
LAYOUT = """(async () => {
    const firstFinding = document.querySelector("#findings article").getBoundingClientRect().top;
    const links = [...new Set([...document.links].map(link => link.getAttribute("href")))];
    const unseen = [];
    for (const link of links) {
        location.hash = link;
        await new Promise(requestAnimationFrame);
        if (!document.querySelector(":target")?.checkVisibility()) unseen.push(link);
    }
    for (const details of document.querySelectorAll("details")) details.open = true;
    const root = document.documentElement, styled = getComputedStyle(document.body).margin == "0px";
    return {firstFinding, links: links.length, unseen, styled, overflow: root.scrollWidth - root.clientWidth};
})()"""


@pytest.fixture(scope="module")
def reports(runs_project, audited_project, tmp_path_factory):
    check = tmp_path_factory.mktemp("check") / "check.html"
    check.write_text(render("html", drifted()))
    files = [runs_project / "run.html", runs_project / "compare.html", audited_project / "audit.html", check]
    return {file.stem: file for file in files}


@pytest.fixture
def open_report(browser_context, reports):
    page = browser_context.new_page()

    def open_report(name):
        page.goto(reports[name].as_uri())
        return page

    return open_report


def finding(page, *texts):
    cards = page.locator("#findings article")
    for text in texts:
        cards = cards.filter(has_text=text)
    return cards


def assert_readable(layout):
    assert layout["styled"] and layout["firstFinding"] < PHONE["height"] / 2 + 100
    assert layout["links"] > 2 and layout["unseen"] == [] and layout["overflow"] == 0


@pytest.mark.parametrize("name", ["run", "compare", "audit", "check"])
def test_on_a_phone_the_findings_start_on_the_first_screen_and_every_link_shows_its_target(open_report, name):
    page = open_report(name)
    check_screen(page, f"report-{name}")
    page.set_viewport_size(PHONE)
    assert_readable(page.evaluate(LAYOUT))
    errors = page.locator("#findings article.error")
    assert errors.count() == errors.filter(has_text="Next:").count() > 0


def test_no_class_of_the_page_restyles_a_report_that_it_shows(open_report, reports):
    matching = """css => {
        const sheet = new CSSStyleSheet();
        sheet.replaceSync(css);
        const rules = [...sheet.cssRules].flatMap(rule => rule.media ? [...rule.cssRules] : [rule]);
        return rules.map(rule => rule.selectorText).filter(each => each[0] == "." && document.querySelector(each));
    }"""
    css = (files("toolvet.ui") / "static/style.css").read_text()
    assert [each for name in reports for each in open_report(name).evaluate(matching, css)] == []


def test_what_a_tool_changed_takes_the_width_of_the_table(open_report):
    page = open_report("audit")
    page.locator(".matrix summary").first.click()
    assert (
        page.locator(".matrix ul").first.bounding_box()["width"] > 0.9 * page.locator(".matrix").bounding_box()["width"]
    )


def test_they_read_as_well_in_firefox(reports):
    layouts = evaluate_in_firefox(reports.values(), LAYOUT, [PHONE["width"], 1200])
    assert len(layouts) == 8
    for layout in layouts.values():
        assert_readable(layout)


def test_a_final_state_is_labelled_expected_and_found_and_drift_before_and_after(open_report, runs_project):
    sides = finding(open_report("run"), "wrong/closed").locator(".sides > div")
    expect(sides).to_have_text(['Expected "closed"', 'Found "waiting"'], use_inner_text=True)
    assert 'expected: "closed"\n      │ found: "waiting"' in (runs_project / "run.txt").read_text()
    expect(finding(open_report("check"), "cases/export").locator(".side")).to_have_text(["Before", "After"])


def test_a_violation_shows_the_argument_that_mattered_and_links_to_its_step(open_report):
    page = open_report("run")
    card = finding(page, "wrong/no-waiting")
    expect(card.locator(".argument")).to_have_text("the argument that mattered: status waiting", use_inner_text=True)
    press(card.get_by_role("link", name="Step"))
    step = page.locator("li.cited:target")
    expect(step).to_be_in_viewport()
    expect(step).to_contain_text('"status": "waiting"')
    press(step.get_by_text("All of this step"))
    assert step.locator("pre").inner_text().count("Much has been said.") >= 60


def test_the_judges_finding_links_to_the_trial_that_it_rated(open_report):
    page = open_report("run")
    press(finding(page, "scenario.writing").get_by_role("link", name="Timeline"))
    expect(page.locator(":target li.agent")).to_contain_text("Done.")


def test_a_finding_of_an_audit_links_to_the_call_and_its_effect(open_report):
    page = open_report("audit")
    finding(page, "tracker/tidy").get_by_role("link", name="Step").first.click()
    expect(page.locator("#timelines li:target")).to_contain_text("tidy {}")
    expect(page.locator("#timelines li:target ~ li.cited").first).to_contain_text("DELETE")


def test_a_comparison_names_its_runs_and_links_to_a_trial_of_each(open_report, runs_project):
    page, (old, new) = open_report("compare"), run_ids(runs_project)
    expect(page.locator(".runs > div")).to_contain_text([f"Old run{old}, started", f"New run{new}, started"])
    for when, status in (("before", "closed"), ("now", "waiting")):
        finding(page, "scenario.regression").locator("li", has_text=f"{when}: trial").get_by_role("link").first.click()
        expect(page.locator(":target li.call")).to_contain_text(f'"status": "{status}"')
    for name in ("compare.txt", "compare.md"):
        text = (runs_project / name).read_text()
        assert text.index(old) < text.index(new) < text.index("scenario.regression")


def test_the_timeline_shows_the_models_side_and_a_replay_claims_no_interval(tmp_path, browser_context):
    def reply(request):
        asked = [("get_case", {"id": 42}), ("purge", {"all": True}), None][(len(request["messages"]) - 2) // 2]
        function = asked and {"name": asked[0], "arguments": json.dumps(asked[1])}
        return {"tool_calls": [{"id": asked[0], "type": "function", "function": function}]} if asked else "It is open."

    agent = {"command": sys.executable, "args": ["-m", "toolvet.agents.reference", "--model", "m"]}
    with model_server(reply) as url:
        model = {"url": url, "prices": {"*": {"input": 1000, "output": 2000}}}
        write(tmp_path, agent, model=model, trials=2, invariants=[{"id": "keeps", "never": {"tool": "agent/purge"}}])
        toolvet("run", "--record", "replies", cwd=tmp_path)
    toolvet("run", "--replay", "replies", "--html", "run.html", cwd=tmp_path)
    page = browser_context.new_page()
    page.goto((tmp_path / "run.html").as_uri())
    check_screen(page, "report-model")
    finding(page, "close/keeps").get_by_role("link", name="Step").click()
    expect(page.locator("li.cited:target")).to_contain_text(re.compile('purge {"all": true}.*No such tool', re.DOTALL))
    steps = [
        "user: Close case 42.",
        "10 tokens in, 5 out, cost 0.02, from the recording",
        'get_case {"id": 42}',
        "cases/get_case",
        "The result of get_case, as the server gave it.",
        "It is open.",
    ]
    expect(page.locator(".timeline").first.locator("li")).to_contain_text(steps)
    expect(page.locator(".panel")).to_contain_text(re.compile("2 replayed.*Cost: median 0.06", re.DOTALL))
    expect(page.locator(".interval")).to_have_count(0)
    shown = toolvet("trace", "show", next(tmp_path.glob(".toolvet/runs/*/trials/*.jsonl")), cwd=tmp_path).out
    assert '← model asks for purge (not offered to it) {"all":true}' in shown
