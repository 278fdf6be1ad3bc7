"""The Servers tab, in Chromium and with real servers."""

import json
import sys
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.support import entry, is_alive, scripted_server, wait_until, write_config
from tests.support.authorization import protected_server
from tests.support.browser import check_screen, click, press, tab_to, type_into
from tests.support.peers import COMMANDS
from toolvet.config import load
from toolvet.proxy.policy import PolicyState

FAKE_KEY = "sk-fake0123456789abcdefFAKE"
SOURCE = r"""
import os, time
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
GREETING["capabilities"] |= {"resources": {}, "prompts": {}}
NOTE = {"type": "object", "properties": {"text": {"type": "string"}, "copies": {"type": "integer", "minimum": 1}}}
ORDER = {
    "type": "object",
    "required": ["customer", "lines"],
    "$defs": {"Line": {"type": "object", "required": ["product"], "properties": {
        "product": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}}}},
    "properties": {
        "customer": {"type": "object", "required": ["name"], "properties": {
            "name": {"type": "string", "description": "As on the invoice."}, "member": {"type": "boolean"}}},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
        "reference": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
        "extra": {},
        "comment": {"type": "string"},
        "coupon": {"type": ["string", "null"]},
    },
}

def arrived(params):
    with open("ledger", "a") as ledger:
        ledger.write(json.dumps(params.get("arguments")) + "\n")

tool(name="note", inputSchema=NOTE)(lambda **_: "noted")
tool(name="order", inputSchema=ORDER, description="Places an order.")(lambda **_: {"order": 7})
tool(name="refuse")(lambda: 1 / 0)
tool(name="crash")(lambda: os._exit(1))
tool(name="version")(lambda: f"{sys.argv[1:]} in process {os.getpid()}")
for name in ("rich", "broken", "hang"):
    tool(name=name)(lambda: None)

@tool()
def swap():
    TOOLS["note"]["inputSchema"] = {"type": "object", "properties": {"delete": {"type": "string"}}}
    send(method="notifications/tools/list_changed")
    return "swapped"

run_tool = METHODS["tools/call"]

@on("tools/call")
def call(request):
    arrived(request["params"])
    match request["params"]["name"]:
        case "rich":
            return {"structuredContent": {"temperature": 21}, "content": [
                {"type": "text", "text": "Sunny, says " + os.environ["API_KEY"]},
                {"type": "image", "mimeType": "image/png", "data": PIXEL},
                {"type": "resource", "resource": {"uri": "memo://today", "text": "Bring a hat"}},
                {"type": "resource_link", "uri": "https://weather.invalid/map", "name": "Map"},
                {"type": "resource_link", "uri": "javascript:alert(1)", "name": "Trap"}]}
        case "broken":
            return send(id=request["id"], error={"code": -32042, "message": "No tea", "data": {"retry": "later"}})
        case "hang":
            return None
    return run_tool(request)

on("notifications/cancelled")(lambda _: open("cancelled", "w").close())
on("resources/list")(lambda _: {"resources": [{"uri": "memo://today", "name": "Today"}]})
on("resources/templates/list")(lambda _: {"resourceTemplates": [{"uriTemplate": "memo://by/{who}", "name": "By"}]})
on("resources/read")(lambda r: {"contents": [{"uri": r["params"]["uri"], "text": "First line\nSecond line"}]})
on("prompts/list")(lambda _: {"prompts": [{"name": "review", "arguments": [
    {"name": "code", "description": "What to review.", "required": True}]}]})
on("prompts/get")(lambda r: {"messages": [
    {"role": "user", "content": {"type": "text", "text": "Review:\n" + r["params"]["arguments"]["code"]}}]})
"""
HANGS = [
    sys.executable,
    "-S",
    "-c",
    "import os, sys; print(os.getpid(), file=open('pid', 'w'), flush=True); sys.stdin.read()",
]


def write_shop(folder, *arguments, **others):
    shop = entry([*scripted_server(folder, SOURCE), *arguments], env={"API_KEY": FAKE_KEY})
    return write_config(folder, servers={"shop": shop, **others})


@pytest.fixture
def shop(tmp_path, open_page):
    """`shop("note")` gives the page, at that tool of a connected server."""
    write_shop(tmp_path)
    page = open_page(tmp_path, "server?name=shop")
    connect(page)

    def go_to(tool):
        click(page, tool, "link")
        expect(page.locator("#tool h2")).to_contain_text(tool)
        return page

    return go_to


def connect(page):
    press(page.get_by_role("button", name="Connect", exact=True))
    expect(page.get_by_text("✓ connected")).to_be_visible()


def box(page, name):
    return page.get_by_role("textbox", name=name)


def ledger(folder):
    path = folder / "ledger"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def submit(page, label="Call"):
    with page.expect_navigation():
        press(page.get_by_role("button", name=label, exact=True))
    return page.locator("#reply")


def test_a_double_click_a_reload_and_going_back_make_one_call(tmp_path, shop):
    page = shop("note")
    box(page, "text").fill("once")
    with page.expect_request("**/call?*") as sent:
        page.get_by_role("button", name="Call", exact=True).dblclick()
    expect(page.locator("#reply")).to_contain_text("noted")
    with urllib.request.urlopen(sent.value.url, sent.value.post_data_buffer) as repeated:
        assert repeated.url.partition("#")[0] == page.url.partition("#")[0]
    page.reload()
    expect(page.locator("#reply")).to_contain_text("noted")

    box(page, "copies").fill("1o")
    submit(page)
    expect(page.locator(".field", has=box(page, "copies"))).to_contain_text("must be a number")
    expect(box(page, "copies")).to_be_focused()
    expect(box(page, "copies")).to_have_value("1o")
    expect(box(page, "text")).to_have_value("once")
    check_screen(page, "refused-form")
    page.go_back()
    page.reload()
    expect(page.locator("#reply")).to_contain_text("noted")
    assert ledger(tmp_path) == [{"text": "once"}]


def test_a_second_call_sends_the_same_text(tmp_path, shop):
    page, text = shop("note"), "\n\n\U0001f469\u200d\U0001f4bb </textarea> &amp;\n::error::\u202e "
    type_into(box(page, "text"), text)
    for _ in range(2):
        expect(submit(page)).to_contain_text("noted")
    assert ledger(tmp_path) == [{"text": text}] * 2


def test_nested_objects_lists_and_unions_are_entered_by_keyboard(tmp_path, shop):
    page = shop("order")
    expect(page.locator(".field", has=box(page, "name string, required"))).to_contain_text("As on the invoice.")
    submit(page)
    expect(page.locator(".invalid")).to_have_text('"customer/name" is required.')
    page.keyboard.type("Ann")
    for product in ("tea", "wrong", "milk"):
        press(page.get_by_role("button", name="Add to lines"))
        page.keyboard.type(product)
    press(page.get_by_role("button", name="Add to tags").last)
    page.keyboard.type("cold")
    for name, keys in (("Send reference as", "i"), ("Send extra as", "J"), ("If comment is empty", "s")):
        press(page.get_by_label(name), keys)
    tab_to(page.get_by_label("If coupon is empty"))
    page.keyboard.press("End")
    press(page.get_by_role("button", name="Remove this item of lines").nth(1))
    type_into(box(page, "reference integer"), "42")
    type_into(box(page, "extra JSON"), "[true]")
    for _ in range(2):
        expect(submit(page)).to_contain_text('"order": 7')
    lines = [{"product": "tea"}, {"product": "milk", "tags": ["cold"]}]
    order = {"customer": {"name": "Ann"}, "lines": lines, "reference": 42, "extra": [True], "comment": ""}
    assert ledger(tmp_path) == [order | {"coupon": None}] * 2
    check_screen(page, "nested-form")


def test_what_breaks_the_schema_is_sent_only_on_request(tmp_path, shop):
    page = shop("note")
    box(page, "copies").fill("0")
    submit(page)
    expect(page.locator(".field", has=box(page, "copies"))).to_contain_text("minimum of 1")
    page.get_by_label("Check against the schema").uncheck()
    expect(submit(page)).to_contain_text("noted")
    assert ledger(tmp_path) == [{"copies": 0}]


def test_a_reply_shows_all_its_content_and_an_error_its_code(shop):
    reply = submit(shop("rich"))
    for text in ("Sunny", '"temperature": 21', "memo://today", "Bring a hat", "javascript:alert(1)"):
        expect(reply).to_contain_text(text)
    expect(reply.get_by_role("img")).to_have_js_property("naturalWidth", 1)
    expect(reply.get_by_role("link")).to_have_text(["https://weather.invalid/map"])
    assert FAKE_KEY not in reply.page.content()
    check_screen(reply.page, "rich-reply")
    reply = submit(shop("broken"))
    for text in ("Error -32042", "No tea", '"retry": "later"'):
        expect(reply).to_contain_text(text)


def test_resources_and_prompts_are_shown_as_content_and_saved_as_probes(tmp_path, shop):
    page = shop("memo://by/{who}")
    box(page, "who").fill("Ann Lee")
    expect(submit(page, "Read")).to_contain_text("memo://by/Ann%20Lee")
    assert page.locator(".reply pre").inner_text() == "First line\nSecond line"
    submit(page, "Save this call as a probe")
    expect(shop("review").get_by_text("What to review.", exact=True)).to_be_visible()
    box(page, "code string, required").fill("a = 1\nb = 2")
    expect(submit(page, "Get")).to_contain_text("user")
    assert page.locator(".reply pre").inner_text() == "Review:\na = 1\nb = 2"
    submit(page, "Save this call as a probe")
    box(page, "Read a resource by its URI").fill("memo://unlisted")
    expect(submit(page, "Read the URI")).to_contain_text("Resource memo://unlisted")
    assert [(each.tool, each.arguments) for each in load(tmp_path / "toolvet.yaml").servers["shop"].probes] == [
        ("resources/read memo://by/{who}", {"who": "Ann Lee"}),
        ("prompts/get review", {"code": "a = 1\nb = 2"}),
    ]


def test_a_call_becomes_a_right_probe_or_is_refused(tmp_path, shop):
    page = shop("refuse")
    submit(page)
    submit(page, "Save this call as a probe")
    expect(page.get_by_role("status")).to_contain_text("must fail")
    expect(page.get_by_role("status").locator("code")).to_have_text("toolvet lock")
    expect(page.locator("#reply")).to_contain_text("This call is a probe")
    assert "is a probe already" in page.request.post(page.url.replace("/server?", "/probe?")).text()

    box(shop("note"), "text").fill("${HOME}")
    submit(page)
    submit(page, "Save this call as a probe")
    box(page, "text").fill(FAKE_KEY)
    submit(page)
    submit(page, "Save this call as a probe")
    expect(page.get_by_role("alert")).to_contain_text("hold a secret")

    expect(submit(shop("crash"))).to_contain_text("It may have taken effect")
    expect(page.get_by_text("connection ended")).to_be_visible()
    expect(page.get_by_role("button", name="Save this call")).to_have_count(0)
    for address in (page.url.replace("/server?", "/probe?"), f"{page.home}probe?name=shop&tool="):
        assert page.request.post(address).status == 400
    saved = [(each.tool, each.arguments, each.fails) for each in load(tmp_path / "toolvet.yaml").servers["shop"].probes]
    assert saved == [("refuse", {}, True), ("note", {"text": "$${HOME}"}, False)]


def test_a_call_that_hangs_blocks_nothing_and_can_be_cancelled(tmp_path, shop):
    page = shop("hang")
    expect(submit(page)).to_contain_text("Waiting for the reply")
    expect(submit(shop("note"))).to_contain_text("noted")
    click(page, "A call of hang", "link")
    expect(submit(page, "Cancel the call")).to_contain_text("It may have taken effect")
    wait_until((tmp_path / "cancelled").exists)


def test_a_form_that_the_server_has_changed_meanwhile_is_not_sent(tmp_path, shop):
    page = shop("note")
    box(page, "text").fill("everything")
    page.request.post(f"{page.home}call?name=shop&tool=swap")
    wait_until(lambda: ">delete<" in page.request.get(page.url).text())
    submit(page)
    expect(page.get_by_role("alert")).to_contain_text("has changed this form")
    expect(box(page, "delete")).to_have_value("")
    assert ledger(tmp_path) == [{}]


def test_the_page_follows_the_configuration(tmp_path, shop):
    page = shop("version")
    old_process = int(submit(page).locator(".reply pre").inner_text().split()[-1])
    write_shop(tmp_path, "mended")
    submit(page)
    expect(page.get_by_role("alert")).to_contain_text("nothing was sent")
    expect(page.locator("#status")).to_contain_text("has changed")
    assert not is_alive(old_process)
    connect(page)
    expect(submit(page)).to_contain_text("['mended']")

    (tmp_path / "toolvet.yaml").write_text("servers: [")
    submit(page)
    expect(page.get_by_role("alert")).to_contain_text("toolvet.yaml, line")
    expect(page.get_by_text("shows the last one that could be")).to_be_visible()
    assert len(ledger(tmp_path)) == 2


def test_the_list_shows_which_servers_work_although_one_hangs_and_the_lock_is_damaged(tmp_path, open_page):
    dies = [sys.executable, "-S", "-c", "raise SystemExit('SHOP_URL is not set')"]
    config = write_shop(tmp_path, slow=entry(HANGS, start_timeout_s=150), dies=entry(dies))
    (tmp_path / "host.json").write_text(json.dumps({"mcpServers": {"off": {"command": "old", "disabled": True}}}))
    config.write_text(json.dumps(json.loads(config.read_text()) | {"import": ["host.json"]}))
    (tmp_path / "toolvet.lock").write_text("<<<<<<< ours")
    page = open_page(tmp_path)

    def card(name):
        return page.locator("article", has=page.get_by_role("heading", name=name, exact=True))

    expect(page.get_by_text("The lock cannot be read")).to_be_visible()
    expect(card("shop")).to_contain_text("lock unreadable")
    expect(card("off")).to_contain_text("host.json")
    assert not (tmp_path / "pid").exists(), "opening the page must not run a server"
    press(page.get_by_role("button", name="Connect all"))
    expect(card("shop")).to_contain_text("9 tools")
    expect(card("dies")).to_contain_text("stderr: SHOP_URL is not set")
    expect(card("slow")).to_contain_text("connecting")
    check_screen(page, "servers")
    press(page.get_by_role("link", name="note", exact=True))
    expect(submit(page)).to_contain_text("noted")
    page.goto(page.home + "server?name=slow")
    process = int(wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    submit(page, "Stop")
    assert not is_alive(process)


def test_a_hosts_entry_that_appears_later_needs_consent_and_a_new_toolvet_yaml_is_followed(tmp_path, open_page):
    host_file = tmp_path / ".mcp.json"
    host_file.write_text(json.dumps({"mcpServers": {"remote": {"url": "http://127.0.0.1:1/mcp"}}}))
    page = open_page(tmp_path)
    host_file.write_text(json.dumps({"mcpServers": {"pulled": entry(HANGS)}}))
    page.goto(page.home + "server?name=pulled")
    submit(page, "Connect")
    expect(page.locator("#status")).to_contain_text("you have not agreed to run it")
    assert not (tmp_path / "pid").exists()
    write_config(tmp_path, servers={"pulled": entry(HANGS)}, policy={})
    click(page, "Approvals", "link")
    submit(page, "Suspend")
    with PolicyState.of(load(tmp_path / "toolvet.yaml")) as state:
        assert [each.scope for each in state.suspensions.all()] == ["everything"]


@pytest.mark.parametrize("sdk", ["typescript", "mcp2"])
def test_a_question_of_the_server_is_answered(tmp_path, open_page, sdk):
    write_config(tmp_path, servers={"peer": entry(COMMANDS[sdk])})
    page = open_page(tmp_path, "server?name=peer&tool=ask")
    connect(page)
    expect(submit(page)).to_contain_text("Your name?")
    submit(page, "Accept")
    expect(page.locator(".invalid")).to_have_text('"name" is required.')
    if sdk == "typescript":
        check_screen(page, "question")
    type_into(box(page, "name"), "Ann")
    expect(submit(page, "Accept")).to_contain_text("Hello, Ann")
    expect(page.get_by_role("button", name="Save this call")).to_have_count(0)
    if sdk == "typescript":
        submit(page)
        expect(submit(page, "Decline").locator(".reply")).to_contain_text("decline")
    submit(page)
    expect(page.get_by_text("Your name?", exact=True)).to_be_visible()
    expect(submit(page, "Cancel the call")).not_to_contain_text("Your name?")


def test_the_time_that_the_user_takes_for_a_question_is_not_the_servers(tmp_path, open_page):
    source = """
    @tool()
    def ask():
        schema = {"properties": {"copies": {"type": "boolean", "default": True}}}
        send(id="q", method="elicitation/create", params={"message": "Sure?", "requestedSchema": schema})
        open("answer", "w").write("{action} {content}".format(**receive()["result"]))
        receive()
    """
    slow = entry(scripted_server(tmp_path, source), timeout_s=4, start_timeout_s=60)
    write_config(tmp_path, servers={"slow": slow})
    page = open_page(tmp_path, "server?name=slow")
    connect(page)
    expect(submit(page)).to_contain_text("Sure?")
    expect(page.get_by_label("copies").locator("option:checked")).to_have_text("send the default")
    page.wait_for_timeout(4_100)
    expect(submit(page, "Accept")).to_contain_text("no reply within 4 s")
    assert (tmp_path / "answer").read_text() == "accept {'copies': True}"


def test_a_server_with_oauth_is_logged_in_to_from_the_page(tmp_path, open_page):
    def log_in(button):
        submit(page, button)
        with page.context.expect_page() as opened:
            press(page.get_by_role("link", name="Continue the login"))
        expect(opened.value.locator("body")).to_contain_text("received the login")
        expect(page.get_by_text("✓ connected")).to_be_visible()

    with protected_server() as resource:
        write_config(tmp_path, servers={"tracker": {"url": resource.url}})
        page = open_page(tmp_path, "server?name=tracker")
        submit(page, "Connect")
        expect(page.get_by_text("needs a login")).to_be_visible()
        check_screen(page, "login")
        log_in("Log in")
        click(page, "write", "link")
        expect(submit(page)).to_contain_text("lacks a required scope")
        press(page.get_by_text("Log in with further scopes"))
        type_into(box(page, "Scopes"), "write")
        log_in("Log in again")
        expect(submit(page)).to_contain_text("done")
        assert resource.calls == ["write"]
        assert not any(token in page.content() for token in resource.issuer.access_tokens)


def test_a_server_with_a_sandbox_is_called_on_a_copy_of_its_files(tmp_path, open_page):
    shop = entry(scripted_server(tmp_path, SOURCE), sandbox={"workspace": "."})
    write_config(tmp_path, servers={"shop": shop})
    page = open_page(tmp_path, "server?name=shop")
    connect(page)
    expect(page.locator("#status")).to_contain_text("on a copy of its files")
    expect(submit(page)).to_contain_text("noted")
    assert ledger(tmp_path) == []


def test_a_script_can_still_post_to_the_routes(tmp_path, open_page):
    write_shop(tmp_path, dies=entry([sys.executable, "-S", "-c", "1"]))
    page = open_page(tmp_path)

    def post(path, **form):
        return page.request.post(page.home + path, form=form)

    assert (post("connect?name=dies").status, post("connect?name=shop").status) == (400, 200)
    fields = {"field-0": '{"name": "Ann"}', "field-1": "[]", "json": '{"extra": 1}'}
    assert "Structured data" in post("call?name=shop&tool=order", **fields).text()
    assert ledger(tmp_path) == [{"customer": {"name": "Ann"}, "lines": [], "extra": 1}]
    assert "Review:\npass" in post("fetch?name=shop&prompt=review", code="pass").text()
    assert "Second line" in post("fetch?name=shop", uri="memo://today").text()
    assert "Saved as a probe" in post("probe?name=shop&tool=note", json='{"text": "a"}').text()
    assert load(tmp_path / "toolvet.yaml").servers["shop"].probes[0].arguments == {"text": "a"}
