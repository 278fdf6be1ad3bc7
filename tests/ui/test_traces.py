"""The Traces tab, on traces that a real proxy and a real audit wrote."""

from playwright.sync_api import expect

from tests.policy import bank
from tests.support import TOOLVET, write_config
from tests.support.browser import check_screen, click, press, type_into
from tests.ui.evidence import HOSTILE
from toolvet import Project
from toolvet.core.trace import Notice, Trace

LONG_TEXT = "Much has been said. " * 5_000 + "The end."


def row(page, text):
    return page.locator(".events > details").filter(has=page.locator("summary .name", has_text=text))


def test_each_call_of_a_trace_written_elsewhere_is_one_row_with_nothing_out_of_reach(tmp_path, open_page):
    deny = {"id": "no-wipe", "effect": "deny", "tools": ["bank/wipe"], "reason": "Nothing is wiped."}
    path = bank.write(
        tmp_path,
        bank.READ,
        bank.ALLOW,
        deny,
        faults=[{"kind": "rename_field", "tools": ["bank/balance"], "field": "balance"}],
    )
    (tmp_path / "long.txt").write_text(LONG_TEXT)
    with Project(
        command=[*TOOLVET, "proxy", "-c", str(path), "--trace", str(tmp_path / "logs/day.jsonl")]
    ).connect() as proxy:
        for tool, arguments in [
            ("pay", {"to": HOSTILE}),
            ("wipe", {}),
            ("read", {"path": "long.txt"}),
            ("balance", {}),
        ]:
            proxy.call(tool, arguments)
    page = open_page(tmp_path, "traces")
    check_screen(page, "traces")
    press(page.get_by_role("link", name="./logs/day.jsonl"))
    expect(page.locator(".events summary strong")).to_have_text(["#1", "#2", "#3", "#4"])
    for text, shown in [
        ("bank/pay", [HOSTILE, "allow, by the rule pay", '"id": 7', "✓ replied"]),
        ("bank/wipe", ["✖ denied", "deny, by the rule no-wipe: Nothing is wiped.", "never got it"]),
        ("bank/balance", ["! replied", "What the server itself replied", '"balance": 100', "rename_field"]),
    ]:
        press(row(page, text).locator("summary"))
        assert [each for each in shown if each not in row(page, text).inner_text()] == []
    assert page.locator("img").count() == 0
    check_screen(page, "trace")

    press(page.get_by_label("Only problems"), "Space")
    press(page.get_by_role("button", name="Filter"))
    expect(page.locator(".events summary strong")).to_have_text(["#2", "#4"])
    type_into(page.get_by_label("Go to call"), "3")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text("bank/read")
    press(page.get_by_role("link", name="Show all of it"))
    press(page.locator(".reply summary"))
    assert "".join(page.locator(".reply pre").all_inner_texts()) == LONG_TEXT
    check_screen(page, "trace-call")


def test_a_call_in_an_audit_has_the_operations_that_the_sandbox_saw(audited_project, open_page):
    page = open_page(audited_project, "traces")
    page.get_by_role("link", name="trace.jsonl").click()
    page.get_by_label("Tool").fill("tidy")
    click(page, "Filter")
    first = row(page, "tracker/tidy").first
    expect(first.locator("summary")).to_contain_text("DELETE /v1/issues/")
    first.locator("summary").click()
    expect(first.get_by_role("listitem").first).to_contain_text("(writes)")
    check_screen(page, "trace-audit")


def test_a_long_trace_is_paged_searched_and_followed_and_its_damage_is_told_on_every_load(tmp_path, open_page):
    write_config(tmp_path, servers={})
    path = tmp_path / ".toolvet/traces/long.jsonl"
    with Trace.to_file(path, command="proxy") as trace:
        for number in range(1, 20_001):
            trace.emit(Notice(topic="count", text=f"cup {number}."))
        page = open_page(tmp_path, "trace?file=traces/long.jsonl&text=last+cup")
        expect(page.get_by_text("No row matches.")).to_be_visible()
        trace.emit(Notice(topic="count", text="The last cup."))
        page.reload()
        expect(page.locator(".events details")).to_have_count(1)
        expect(page.get_by_text("still being written")).to_be_visible()
    page.get_by_label("Go to event").fill("15000")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text("cup 15000.")
    expect(page.locator("#found")).to_be_in_viewport()
    page.get_by_role("spinbutton").first.fill("7")
    page.keyboard.press("Enter")
    expect(page.locator(".events summary").first).to_contain_text("cup 600.")
    page.goto(page.home + "trace?file=traces/long.jsonl&call=9")
    expect(page.get_by_role("alert")).to_have_text('There is no call "9". This file has 0 calls.')

    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:2], b"garbage\n", *lines[3:5]]))
    for _ in range(2):
        page.goto(page.home + "trace?file=traces/long.jsonl")
        expect(page.get_by_text("This trace is damaged. Line 3 could not be read")).to_be_visible()
        expect(page.locator(".events summary").last).to_contain_text("cup 4.")
    check_screen(page, "trace-damaged")
