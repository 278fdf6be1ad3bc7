import pytest

from tests.support import CASES_SERVER, entry, peers, scripted_server, toolvet, write_config


@pytest.fixture
def project(tmp_path):
    write_config(tmp_path, servers={"cases": entry(CASES_SERVER), "gone": {"command": "no-such-program"}})
    return tmp_path


def test_tools_shows_signatures_and_annotations(project):
    ran = toolvet("tools", "cases", cwd=project)
    assert ran.code == 0
    assert "2026-07-28 over stdio" in ran.out
    assert 'update(id: integer, status: "open"|"waiting"|"closed", note?: string)  declares: may destroy' in ran.out


def test_one_failing_server_does_not_stop_the_rest(project):
    ran = toolvet("tools", "--json", cwd=project)
    assert (ran.code, len(ran.json["servers"]["cases"]["tools"])) == (1, 6)
    assert 'there is no program "no-such-program"' in ran.json["errors"]["gone"]


def test_json_holds_tools_as_they_were_sent(tmp_path):
    odd = [{"name": "t", "annotations": {"readOnlyHint": "yes"}, "x-vendor": 2**70}, 7]
    server = scripted_server(tmp_path, f'on("tools/list")(lambda _: {{"tools": {odd}}})')
    listing = toolvet("tools", "--json", "--", *server).json["servers"]["server"]
    assert (listing["protocol"], listing["tools"]) == ("2025-11-25", odd)
    assert toolvet("tools", "--verbose", "--", *server).code == 0


def test_a_servers_text_cannot_send_control_characters_to_the_terminal(tmp_path):
    hostile = "\\x1b]0;x\\x07\\u202e\\x9b"
    server = scripted_server(tmp_path, f'tool(name="t", description="{hostile}")(lambda: "{hostile}")')
    for words in (["tools"], ["tools", "--json"], ["call", "t", "--raw"]):
        ran = toolvet(*words, "--", *server)
        assert "]0;x" in ran.out
        assert not set("\x1b\x07\u202e\x9b") & set(ran.out + ran.err)


def test_call_takes_arguments_in_each_way(project):
    (project / "args.json").write_bytes(b'\xef\xbb\xbf{"id": 42}\r\n')
    for given in (["--args", '{"id": 42}'], ["--args", "@args.json"], ["--args", "-"], ["-a", "id=42"]):
        ran = toolvet("call", "cases", "get_case", *given, "--json", cwd=project, input='{"id": 42}')
        assert (ran.code, ran.json["structuredContent"]["id"]) == (0, 42)


def test_a_string_argument_that_looks_like_a_number_stays_a_string(project):
    assert '"query":"42"' in toolvet("call", "cases", "search", "-a", "query=42", "--raw", cwd=project).err


def test_a_tool_error_exits_1_and_an_unlisted_tool_gets_a_suggestion(project):
    ran = toolvet("call", "cases", "get_cas", "--json", cwd=project)
    assert (ran.code, ran.json["isError"]) == (1, True)
    assert 'Did you mean "get_case"?' in ran.err


def test_a_call_with_no_reply_says_that_it_may_have_acted(tmp_path):
    ran = toolvet("call", "t", "--", *scripted_server(tmp_path, 'import os; tool(name="t")(lambda: os._exit(3))'))
    assert ran.code == 1
    assert "It may have taken effect" in ran.err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["call", "cases", "search", "--args", "{query: 1}"], "--args takes a JSON object"),
        (["call", "cases", "search", "--args", "[]"], "--args takes a JSON object"),
        (["call", "case", "search"], 'Did you mean "cases"?'),
        (["call", "search"], "Name a server and a tool"),
        (["tools", "--url", "ftp://x"], "is not a URL"),
        (["tools", "--"], "no command after"),
        (["tools", "--header", "A: b"], "go with --url"),
        (["tool"], 'Did you mean "tools"?'),
    ],
)
def test_a_wrong_command_line_exits_2(project, words, complaint):
    ran = toolvet(*words, cwd=project)
    assert (ran.code, ran.out) == (2, "")
    assert complaint in ran.err


def test_resources_prompts_and_elicitation_work_over_http():
    with peers.listening("typescript", "http") as url:
        assert "note://by-name/{name}" in toolvet("resources", "--url", url).out
        assert toolvet("resources", "note://hello", "--url", url).out == "Hello\n"
        assert "greet(name)" in toolvet("prompts", "--url", url).out
        assert toolvet("prompts", "greet", "-a", "name=Ada", "--url", url).out == "user: Greet Ada\n"
        assert toolvet("call", "ask", "--elicit", '{"name": "Ada"}', "--url", url).out == "Hello, Ada\n"


def test_sampling_and_roots_are_answered_as_the_flags_say(tmp_path):
    source = """
        @tool()
        def t():
            send(id=1, method="sampling/createMessage", params={})
            said = receive()["result"]["content"]["text"]
            send(id=2, method="roots/list")
            return f"{said} {receive()['result']['roots'][0]['uri']}"
    """
    ran = toolvet("call", "t", "--sample", "Paris", "--root", tmp_path, "--", *scripted_server(tmp_path, source))
    assert ran.out == f"Paris {tmp_path.as_uri()}\n"
