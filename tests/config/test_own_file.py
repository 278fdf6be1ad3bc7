import json
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT, toolvet
from toolvet.config import find, known_secrets, load, resolve
from toolvet.core.errors import UsageError

FIRST_FORMAT = (ROOT / "tests/formats/toolvet-1.yaml").read_text()


def test_the_first_format_is_read_whole(write, project):
    config = load(write(FIRST_FORMAT))
    cases, [scenario] = config.servers["cases"], config.scenarios
    assert resolve(config, "cases").command == (
        ["python", "cases_server.py", "--port", "8080"],
        {"CASES_DB": f"{project}/cases.db"},
        project,
    )
    assert (cases.probes[0].arguments, cases.sandbox.read) == ({"query": "thé"}, ("/opt/cases",))
    assert config.servers["tracker"].auth.client_credentials.scopes == ("read",)
    assert config.accept[0].until == date(2027, 3, 1)
    assert (config.faults[0].kind, config.faults[0].times) == ("lose_reply", 1)
    assert [rule.effect for rule in config.policy.rules] == ["allow", "allow", "ask", "deny"]
    assert (config.policy.budgets.writes, config.watch.webhooks) == (5, ("${ALERT_URL}",))
    assert (scenario.trials, len(scenario.invariants), len(scenario.final_state)) == (20, 3, 1)


@pytest.mark.parametrize(
    "saved",
    [
        FIRST_FORMAT.replace("\n", "\r\n").encode("utf-8-sig"),
        FIRST_FORMAT.replace("\n", "   # a remark\n").encode(),
        FIRST_FORMAT.replace("version: 1", 'version: "1"').rstrip().encode(),
    ],
    ids=["on Windows", "with comments", "with a quoted version"],
)
def test_how_a_file_was_saved_changes_nothing(saved, write):
    assert load(write(saved)) == load(write(FIRST_FORMAT))


def test_text_stays_as_it_was_typed_and_arguments_keep_their_types(write):
    text = """
        servers:
          2024:
            command: tool
            args: [1.10, 007, no, true, 2027-03-01, 1e3]
            env: {DEBUG: 1}
            probes: [{tool: t, arguments: {n: 1, on: no, day: 2027-03-01, none: null}}]
    """
    server = load(write(text)).servers["2024"]
    assert (server.args, server.env) == (("1.10", "007", "no", "true", "2027-03-01", "1e3"), {"DEBUG": "1"})
    assert server.probes[0].arguments == {"n": 1, "on": "no", "day": "2027-03-01", "none": None}


def test_anchors_and_merges_are_followed(write):
    servers = load(write("servers:\n  a: &base {command: cat, timeout_s: 5}\n  b: {<<: *base, timeout_s: 9}")).servers
    assert (servers["b"].command, servers["b"].timeout_s) == ("cat", 9)


def test_a_policy_with_nothing_under_it_is_still_a_policy(write):
    assert load(write("policy:\n  # rules: []\n")).policy is not None
    assert load(write("version: 1")).policy is None


def test_entries_add_to_imported_servers(write, project):
    write(
        '{"mcpServers": {"a": {"command": "cat", "env": {"X": "1", "Y": "2"}}, "b": {"command": "tee"}}}', ".mcp.json"
    )
    write("import: [.mcp.json]\nservers:\n  a: {env: {Y: 3}, probes: [{tool: t}]}\n  c: {command: npx -y 'a b'}")
    config = find(project)
    first, _, last = config.servers.values()
    assert (first.command, first.env, len(first.probes)) == ("cat", {"X": "1", "Y": "3"}, 1)
    assert (last.command, last.args, config.discovered) == ("npx", ("-y", "a b"), False)


def test_paths_start_at_the_files_folder(write, project):
    write("name: close\ntask: Close it.\nagent: {command: cat}", "ci/scenarios/close.yaml")
    write("A=from a file\nB=replaced\n", "ci/.env")
    text = "servers: {a: {command: cat, cwd: data, env_file: .env, env: {B: b}}}\nscenarios: [scenarios/*.yaml]"
    config = load(write(text, "ci/toolvet.yaml"))
    assert resolve(config, "a").command[1:] == ({"A": "from a file", "B": "b"}, project / "ci/data")
    assert (config.scenarios[0].name, config.lock_path) == ("close", project / "ci/toolvet.lock")


def test_the_same_file_written_as_json_keeps_its_probes(write):
    document = {"version": 1, "servers": {"a": {"command": "cat", "probes": [{"tool": "t"}]}}}
    assert load(write(json.dumps(document), "toolvet.json")).servers["a"].probes[0].tool == "t"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
MISTAKES = [
    ("servers:\n  a:\n    comand: cat", 'line 3: servers.a: unknown key "comand". Did you mean "command"?'),
    ("mcpServers: {}", 'line 1: unknown key "mcpServers". Did you mean "servers"?'),
    ("servers:\n  a:\n    command: cat\n    probes:\n    - {tool: t, argument: {}}", 'line 5: .*"arguments"?'),
    ("servers:\n  a:\n    command: cat\n    timeout_s: soon", "line 4: servers.a.timeout_s: expected a number"),
    ("servers:\n  a:\n    command: cat\n    timeout_s: 0", "line 4: .*> 0"),
    ("servers:\n  a:\n    command: cat\n    args: -n", "line 4: .*square brackets"),
    ("servers:\n  a:\n    command: cat 'open", "line 2: .*No closing quotation"),
    ("servers:\n  a:\n    args: []", 'line 2: servers.a: it needs a "command"'),
    ("servers:\n  a/b: {command: cat}", 'line 2: .*no "/"'),
    ("servers:\n  a: {command: cat}\n  a: {command: tee}", "line 3: .*already given on line 2"),
    ("servers:\n  a: {url: u, transport: htp}", 'line 2: .*Did you mean "http"?'),
    ("servers:\n  a: {command: cat, protocol: 2020-01-01}", "line 2: .*not a protocol revision"),
    ("servers:\n  a: {command: cat, auth: {bearer: b}}", 'line 2: .*need a "url"'),
    ("servers:\n  a:\n    url: u\n    auth: {bearer: b, command: c}", "line 4: .*Keep one"),
    ("servers:\n  a:\n    url: u\n    auth: {client_credentials: {client_id: c}}", 'line 4: .*"client_secret"'),
    ("accept:\n  - {check: c}", 'line 2: .*"reason" is missing'),
    ("accept:\n  - {check: c, reason: r, until: 01/03/2027}", "line 2: .*such as 2027-03-01"),
    ("accept:\n  - {check: c, reason: r, tool: search}", "line 2: .*SERVER/TOOL"),
    ("import: [gone.json]", 'line 1: there is no file "gone.json"'),
    ("future: 1\nversion: 2", "line 2: .*Upgrade toolvet"),
    ("version: one", 'line 1: "version" must be 1'),
    ("servers:\n\ta: {}", "line 2, column 1: .*not tabs"),
    ("servers:\n\xa0\xa0a: {}", "line 2: .*no-break spaces"),
    ("servers:\n  a: {env: {A: ${A}}}", "line 2, column .*Put quotes"),
    ("servers:\n<<<<<<< HEAD\n  a: {}\n=======", "line .*merge conflict"),
    ("servers: !!python/object/apply:os.getcwd []", "line 1: the tag"),
    ("servers: &loop {a: *loop}", "line 1: .*holds itself"),
    ("- a\n- b", "line 1: expected keys with values"),
    ("# nothing yet\n", "line 1: the file is empty"),
    ("a: \x07", "line 1: the control character"),
    (b"version: 1\n# caf\xe9", "line 2: this is not UTF-8"),
    (BOMB, "line .*over 200,000 values"),
    ("a: " + "[" * 100 + "]" * 100, "line 1: .*more than 64 deep"),
]


@pytest.mark.parametrize(("text", "said"), MISTAKES, ids=[said for _, said in MISTAKES])
def test_a_mistake_gives_the_file_the_line_and_the_cause(text, said, write):
    with pytest.raises(UsageError, match=f"^toolvet.yaml, {said}"):
        load(write(text))


def test_a_file_above_the_limit_is_not_read(write):
    with pytest.raises(UsageError, match="at most 1 MiB"):
        load(write("#" * (2**20 + 1)))


def test_a_mistake_reaches_the_user_as_exit_code_2(write, project):
    write("servrs: {}")
    ran = toolvet("tools", cwd=project)
    assert (ran.code, ran.err) == (2, 'error: toolvet.yaml, line 1: unknown key "servrs". Did you mean "servers"?\n')


@given(st.integers(0, len(FIRST_FORMAT)), st.integers(0, 12), st.text(":-[]{}&*!|>'\"%@`#,? \n\t\\01a$~", max_size=3))
def test_a_file_with_any_typo_loads_or_gives_a_usage_error(write, position, deleted, typed):
    with suppress(UsageError):
        config = load(write((FIRST_FORMAT[:position] + typed + FIRST_FORMAT[position + deleted :]).encode()))
        assert "" not in known_secrets(config)
        assert all(resolve(config, name).name == name for name in config.servers)


def test_a_condition_that_was_commented_out_does_not_widen_its_rule(write):
    path = write("version: 1\npolicy:\n  rules:\n    - effect: allow\n      tools: [a/b]\n      when:  # args.id < 5\n")
    with pytest.raises(UsageError, match=r'line 6.*"when" is empty'):
        load(path)
