"""The Runs tab, on real runs whose answers a judge on loopback has rated."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from filelock import FileLock
from playwright.sync_api import expect

from tests.support import ROOT, toolvet
from tests.support.browser import check_screen, click, press, type_into
from tests.ui.evidence import HOSTILE, run_ids

VERDICTS = {
    "wrong": ("✖", "failed"),
    "curt": ("✖", "failed"),  # Only the judge fails it.
    "flaky": ("•", "no failing finding"),  # It meets its threshold.
    "vague": ("▲", "no failing finding"),
    "absent": ("?", "incomplete"),  # Its agent never connects.
}


@pytest.fixture
def project(runs_project, tmp_path):
    return shutil.copytree(runs_project, tmp_path / "project")


def run_folder(project, index):
    return project / ".toolvet/runs" / run_ids(project)[index]


def edit_json(path, **members):
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def test_every_format_and_the_page_give_each_scenario_the_same_verdict(runs_project, open_page):
    page = open_page(runs_project, "runs")
    check_screen(page, "runs")
    new, old = page.locator("article").all()
    expect(new.locator("h2 .badge")).to_have_text("✖ failed")
    expect(old.locator("h2 .badge")).to_have_text("✓ no finding observed")
    listed = new.locator(".scenarios .badge").all_text_contents()
    assert sorted(listed) == sorted(f"{symbol} {name}: {label}" for name, (symbol, label) in VERDICTS.items())
    press(new.locator("h2 a"))
    expect(page.locator("h1")).to_contain_text("Failed")
    check_screen(page, "run")
    html, text, markdown = ((runs_project / f"run.{kind}").read_text() for kind in ("html", "txt", "md"))
    suites = {suite.get("name"): suite for suite in ElementTree.parse(runs_project / "run.xml").getroot()}
    for name, (symbol, label) in VERDICTS.items():
        expect(page.locator(".panel > h3", has_text=name).locator(".badge")).to_have_text(f"{symbol} {label}")
        assert re.search(f'>{name}</span> <span class="badge [\\w-]+">{re.escape(symbol)} {label}<', html)
        assert f"\n  {symbol} {name}  " in text and f"| {name} | {label} |" in markdown
        failures, errors = (suites[name].get(kind) != "0" for kind in ("failures", "errors"))
        assert (failures, errors) == (label == "failed", label == "incomplete"), name
    expect(page.locator("tr", has_text="Answers are polite.").locator("td").last).to_have_text("✖ failed")


def test_the_verdict_follows_the_commands_fail_on_and_the_accepted_findings(project, open_page):
    accept = [{"check": "scenario.*", "tool": f"{name}/*", "reason": "known"} for name in ("wrong", "curt")]
    edit_json(project / "toolvet.yaml", accept=accept)
    edit_json(run_folder(project, 1) / "run.json", fail_on="warning")
    badges = open_page(project, "runs").locator("article").first.locator(".scenarios")
    expect(badges).to_contain_text("✖ vague: failed")
    expect(badges).not_to_contain_text("✖ curt")


def test_a_run_whose_judge_said_no_before_results_were_stored_is_not_green(project, open_page):
    ratings = {"format": 1, "model": "m", "by_quality": {"polite": {"wrong/plain/1": "no"}}}
    (run_folder(project, 0) / "ratings.json").write_text(json.dumps(ratings))
    expect(open_page(project, "runs").locator("article").last.locator("h2 .badge")).to_have_text("? incomplete")


def test_a_run_whose_command_ended_before_its_judge_is_not_green(project, open_page):
    judge = json.loads((project / "toolvet.yaml").read_text())["judge"]
    edit_json(project / "toolvet.yaml", judge=judge | {"model": "${UNSET_MODEL}"})
    assert toolvet("run", "--rejudge", run_ids(project)[0], cwd=project).code == 2
    expect(open_page(project, "runs").locator("article h2 .badge").first).to_have_text("? incomplete")


def test_a_run_that_is_going_on_or_was_interrupted_has_no_tick(project, open_page):
    folder = run_folder(project, 0)
    edit_json(folder / "run.json", planned=3, scenarios=[])
    with FileLock(folder / ".lock"):
        page = open_page(project, "runs")
        expect(page.locator("article").last.locator("h2 .badge")).to_have_text("running")
    page.reload()
    expect(page.locator("article").last).to_contain_text(re.compile("incomplete.*2 did not run", re.DOTALL))
    expect(page.locator("article").last).not_to_contain_text("✓")


def test_a_damaged_run_is_named_and_the_others_are_shown(project, open_page):
    green, sound = run_folder(project, 0), run_folder(project, 1)
    damages = [("run.json", "{"), ("trials.jsonl", "[]\n"), ("ratings.json", "7"), ("trials.jsonl", "")]
    for number, (name, content) in enumerate(damages):
        (shutil.copytree(green, sound.with_name(f"damaged-{number}")) / name).write_text(content)
    shutil.copytree(ROOT / "tests/formats/runs-1", sound.parent, dirs_exist_ok=True)
    (sound / "reviews.json").write_text("{")
    page = open_page(project, "runs")
    problems = [*(f"Run damaged-{number} cannot be read" for number in (2, 1, 0)), "reviews.json is damaged"]
    expect(page.locator("main > .warning")).to_contain_text(problems)
    expect(page.locator("article h2 .badge")).to_have_count(4)
    expect(page.locator("article", has_text="damaged-3").locator("h2 .badge")).to_have_text("? incomplete")
    page.goto(f"{page.home}run?id={sound.name}")
    expect(page.locator("h1")).to_contain_text("Failed")
    page.goto(f"{page.home}run?id=damaged-1")
    expect(page.get_by_role("alert")).to_contain_text("trials.jsonl, line 1")


def test_enter_in_a_note_decides_nothing_and_a_review_can_be_changed(project, open_page):
    page, reviews = open_page(project, "runs"), run_folder(project, 1) / "reviews.json"
    press(page.get_by_role("link", name="Review 1 trial"))
    expect(page.locator("article > pre")).to_contain_text(HOSTILE)
    type_into(page.get_by_label("Why"), "It is unclear")
    page.keyboard.press("Enter")
    page.keyboard.insert_text(", but true.")
    assert not reviews.exists()
    press(page.get_by_role("button", name="Fail"))
    expect(page.locator(".review")).to_contain_text(re.compile(r"Fail, by .* at .*: It is unclear, but true\."))
    press(page.get_by_role("button", name="Pass"))
    expect(page.locator(".review")).to_contain_text("Pass, by")
    expect(page.get_by_text("Earlier: Fail")).to_be_visible()
    page.reload()
    assert [each["verdict"] for each in json.loads(reviews.read_text())["reviews"]] == ["fail", "pass"]
    press(page.get_by_text("Timeline", exact=True))
    check_screen(page, "reviews")
    assert page.locator("img, main script").count() == 0
    click(page, "Runs", "link")
    expect(page.get_by_role("link", name="Review 1 trial")).to_have_count(0)
    expect(page.get_by_role("link", name="See 1 review")).to_be_visible()


def test_two_runs_are_compared_and_every_run_can_be_reached(project, open_page):
    old, new = run_ids(project)
    for number in range(19):
        shutil.copytree(project / ".toolvet/runs" / old, project / ".toolvet/runs" / f"3000-{number:02}")
    page = open_page(project, "runs")
    press(page.get_by_role("link", name="Older runs"))
    expect(page.locator("article")).to_have_count(1)
    page.get_by_label("Old run").select_option(old)
    page.get_by_label("New run").select_option(new)
    press(page.get_by_role("button", name="Compare"))
    expect(page.locator(".runs")).to_contain_text(re.compile(f"{old}.*{new}", re.DOTALL))
    check_screen(page, "comparison")
    click(page, "Open the new run", "link")
    expect(page).to_have_title(f"Run {new} · toolvet")
