"""The Approvals tab, in Chromium and with real proxies."""

import json
import re
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.policy import bank
from tests.proxy.harness import call, initialize, notification
from tests.support import TOOLVET, entry, scripted_server, toolvet, wait_until, write_config
from tests.support.browser import check_screen, click, press, type_into
from toolvet.config import find
from toolvet.proxy.policy import PolicyState

STUCK = """
@tool()
def transfer(to):
    arrived("transfer", to=to)
    sys.stdin.read()
"""


class ProxyProcess:
    def __init__(self, process):
        self.process = process
        self.ask(initialize())
        self.send(notification("notifications/initialized"))

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)
        return message

    def reply_to(self, request):
        return next(each for each in map(json.loads, self.process.stdout) if each.get("id") == request["id"])

    def ask(self, request):
        return self.reply_to(self.send(request))


@contextmanager
def proxy(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TOOLVET, "proxy", "bank"], cwd=folder, **pipes) as process:
        try:
            yield ProxyProcess(process)
        finally:
            process.terminate()


def card(page, text):
    return page.locator("article", has_text=text)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def paid(folder):
    return [arguments["to"] for _, arguments in bank.ledger(folder)]


def test_a_double_click_grants_one_call_although_the_next_card_takes_its_place(tmp_path, open_page, browser):
    bank.write(tmp_path, bank.ASK, approvals={"wait_s": 150})
    address = open_page(tmp_path, "approvals").url
    page = browser.new_context().new_page()  # Its clock is stopped below, so it shares no context.
    with proxy(tmp_path) as agent:
        page.goto(address)
        requests = {}
        for name in ("ann", "bob", "cat", "dan"):
            requests[name] = agent.send(call("pay", to=name))
            expect(card(page, f'"{name}"')).to_contain_text("Waiting")
        expect(page).to_have_title("(4) Approvals · toolvet")
        button(card(page, '"ann"'), "Grant once").dblclick()
        assert bank.ground(agent.reply_to(requests["ann"])) is None
        expect(page.get_by_role("status")).to_contain_text("Granted")

        # The second click reaches the next page: once as the system counts it, and once as a new click in a hurry.
        second_click = button(card(page, '"bob"'), "Grant once")
        expect(second_click).to_be_enabled()
        second_click.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        page.clock.set_fixed_time(page.evaluate("Date.now()") / 1000)
        with page.expect_navigation():
            press(button(card(page, '"cat"'), "Refuse"))
        button(card(page, '"dan"'), "Grant once").click(force=True)
        assert bank.ground(agent.reply_to(requests["cat"])) == "approval"
        page.reload()
        expect(page).to_have_title("(2) Approvals · toolvet")
    assert paid(tmp_path) == ["ann"]


def test_a_call_that_gave_up_says_so_and_its_grant_can_be_taken_back(tmp_path, open_page):
    bank.write(tmp_path, bank.ASK, approvals={"wait_s": 150})
    page = open_page(tmp_path, "approvals")
    with proxy(tmp_path) as agent:
        first = agent.send(call("pay", to="ann"))
        expect(card(page, '"ann"')).to_contain_text("Waiting")
        type_into(page.get_by_label("Reason"), "half typed")
        agent.send(notification("notifications/cancelled", requestId=first["id"]))
        expect(card(page, '"ann"')).to_contain_text("Gave up waiting")
        expect(page.get_by_label("Reason")).to_be_focused()
        expect(page.get_by_label("Reason")).to_have_value("half typed")

        press(button(page, "Grant once"))
        expect(page.get_by_role("status")).to_contain_text("nothing has run")
        other = agent.send(call("pay", to="bob", note="A long note. " * 20))
        expect(card(page, '"bob"')).to_contain_text("Waiting")
        check_screen(page, "approvals")
        press(button(page, "Take back"))
        expect(page.locator("#earlier")).to_contain_text("refused")
        assert bank.ground(agent.ask(call("pay", to="ann"))) == "approval"
        press(button(card(page, '"bob"'), "Grant once"))
        agent.reply_to(other)
    assert paid(tmp_path) == ["bob"]
    click(page, "Traces", "link")
    page.get_by_role("link", name="proxy-bank").click()
    expect(page.locator("summary", has_text='"to": "bob"')).to_contain_text(
        re.compile("✓ replied.*· granted", re.DOTALL)
    )


def test_the_command_line_says_too_which_call_gave_up(tmp_path):
    bank.write(tmp_path, bank.ASK, approvals={"wait_s": 150})
    with proxy(tmp_path) as agent, PolicyState.of(find(tmp_path)) as state:
        first = agent.send(call("pay", to="ann"))
        assert not wait_until(state.approvals.all)[0].gave_up
        agent.send(notification("notifications/cancelled", requestId=first["id"]))
        second = agent.send(call("pay", to="bob"))
        wait_until(lambda: [each.gave_up for each in state.approvals.all()] == [True, False])
        ann, bob = (each.id for each in state.approvals.all())
        listed = " ".join(toolvet("approvals", "list", cwd=tmp_path).out.split())
        assert f"{ann} gave up waiting" in listed and f"{bob} pending" in listed
        assert "nothing has run" in toolvet("approvals", "grant", ann, cwd=tmp_path).out
        assert not state.approvals.grant(bob).gave_up
        agent.reply_to(second)
    assert paid(tmp_path) == ["bob"]


def test_a_tool_is_granted_for_the_rest_of_the_task_until_that_is_taken_back(tmp_path, open_page):
    bank.write(tmp_path, bank.ASK, approvals={"wait_s": 150})
    page = open_page(tmp_path, "approvals")
    with proxy(tmp_path) as agent:
        first = agent.send(call("pay", to="ann"))
        expect(card(page, '"ann"')).to_contain_text("Waiting")
        press(button(page, "Grant for the rest of this task"))
        agent.reply_to(first)
        agent.ask(call("pay", to="bob"))
        expect(card(page, "Take back")).to_contain_text("Every call of bank/pay")
        press(button(page, "Take back"))
        expect(page.locator("#earlier")).to_contain_text("taken back")

        bank.write(tmp_path, bank.ASK, approvals={"wait_s": 150, "approvers": ["treasurer"]})
        agent.send(call("pay", to="cat"))
        expect(card(page, '"cat"')).to_contain_text("not among the approvers")
        expect(card(page, '"cat"').get_by_role("button")).to_have_text(["Refuse"])
    assert paid(tmp_path) == ["ann", "bob"]


def test_a_task_whose_proxy_was_killed_in_a_write_is_shown_and_resumed(tmp_path, open_page):
    rules = [bank.ASK, {"effect": "allow", "tools": ["bank/transfer"]}]
    server = entry(scripted_server(tmp_path, bank.SOURCE + STUCK))
    write_config(tmp_path, servers={"bank": server}, policy={"rules": rules, "approvals": {"wait_s": 150}})
    page = open_page(tmp_path, "approvals")
    with proxy(tmp_path) as agent:
        agent.send(call("pay", to="ann"))
        expect(card(page, '"ann"')).to_contain_text("Waiting")
        agent.send(call("transfer", to="bob"))
        wait_until(lambda: paid(tmp_path))
        page.reload()
        expect(page.get_by_text("Tasks that wait for you")).to_have_count(0)
        agent.process.kill()
    expect(page.locator("li", has_text="may have happened")).to_contain_text('bank/transfer {"to": "bob"}')
    expect(card(page, "asks to call")).to_contain_text("Gave up waiting")
    check_screen(page, "killed-proxy")

    action = button(page, "Resume").evaluate("button => button.form.action")
    assert "changed since you saw them" in page.request.post(action.rpartition("seen=")[0] + "seen=none").text()
    press(button(page, "Resume"))
    expect(page.get_by_role("status")).to_contain_text("Resumed task")
    expect(card(page, "safe mode")).to_have_count(0)


def test_suspend_appears_with_the_policy_and_works_while_the_configuration_is_broken(tmp_path, open_page):
    write_config(tmp_path, servers={"bank": entry(scripted_server(tmp_path, bank.SOURCE))})
    page = open_page(tmp_path, "approvals")
    expect(page.get_by_text("has no policy")).to_be_visible()
    config = bank.write(tmp_path, bank.ALLOW)
    expect(button(page, "Suspend")).to_be_visible()
    with proxy(tmp_path) as agent:
        text = config.read_text()
        config.write_text("policy: [")
        press(page.get_by_label("Stop switch"), "b")
        type_into(page.get_by_label("Reason"), "incident 12")
        press(button(page, "Suspend"))
        expect(page.get_by_text("Server bank is suspended (incident 12)")).to_be_visible()
        config.write_text(text)
        assert "incident 12" in json.dumps(agent.ask(call("pay", to="ann")))
        click(page, "Resume")
        expect(page.get_by_role("status")).to_contain_text("Resumed bank")
        agent.ask(call("pay", to="bob"))
    assert paid(tmp_path) == ["bob"]


def test_a_page_whose_toolvet_has_ended_says_so(tmp_path, browser_context):
    bank.write(tmp_path, bank.ASK)
    servers, approvals = browser_context.new_page(), browser_context.new_page()
    with subprocess.Popen([*TOOLVET, "ui"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            servers.goto(address := process.stdout.readline().split()[1])
            approvals.goto(address + "approvals")
            expect(approvals.get_by_text("No call is waiting")).to_be_visible()
        finally:
            process.kill()
    for page in (servers, approvals):
        expect(page.get_by_role("alert")).to_contain_text("disconnected")
        expect(page).to_have_title("Disconnected · toolvet")
    expect(button(servers, "Connect all")).to_be_disabled()
    expect(approvals.get_by_text("No call is waiting")).to_be_hidden()
