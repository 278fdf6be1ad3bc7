import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolvet.config import load
from toolvet.config.editing import add_probe, edit_config
from toolvet.config.policy import PolicyRule
from toolvet.config.yaml_render import flow_text, to_yaml
from toolvet.config.yaml_tree import parse_yaml
from toolvet.core.errors import UsageError
from toolvet.proxy.policy.policy_file import NEW_POLICY_SETTINGS, add_rules

RULE = PolicyRule(id="a-reads", effect="allow", tools=("a/get",))
HEADS = ["", "# Owned by ops ☕\n---\n", "%YAML 1.2\n---\n# note\n\n"]
SERVERS = [
    "servers:\n  a:\n    command: x   # why\n    args: [+4930123, 1.10, 0x1F]\n    disposable: True\n",
    "servers:\n    a:\n        command: x\n        probes:\n        - tool: one   # first\n\n",
    "servers:\n  a:\n    command: x\n    probes:   # none yet\n      # - {tool: t}\n  b: {command: y}\n",
    "servers: {a: {command: x, probes: [{tool: one}, ]}, b: {command: y}}\n",
    "servers:\n  a: &base\n    command: x\n    probes: [{tool: one}]\n  b: *base\n",
    "servers:\n  a: &base {command: x}\n  b:\n    <<: *base\n",
    "servers:\n  b: &base\n    command: x\n    probes: [{tool: one, arguments: {n: 1.10}}]\n  a: *base # same\n",
    "servers:\n  b: &base\n    command: x\n    probes: [{tool: one}]\n  a:\n    <<: *base\n",
    "servers:\n  a:\n    command: x\n    env:\n      NOTE: |+\n        kept\n\n",
    "servers:\n  a:\n    command: x\n    env:\n      NOTE: >\n        folded\n\n    # about a\n",
]
POLICIES = [
    "",
    "policy:\n",
    "policy:   # later\n  # rules: []\n",
    "policy:\n  rules:\n  - id: mine\n    effect: deny\n    tools: ['a/x']\n    # reason: none\n  unconfined: [a]\n",
    "policy:\n  require_dossier:\n    - z\n  rules: &rules\n    - {effect: deny, tools: [a/x]}  # mine\n",
    "policy: {rules: [\n   {effect: deny, tools: [a/x]} # mine\n  ], require_dossier: [z]}\n",
    "policy:\n  rules: [\n    {effect: deny, tools: [a/x]},  # mine\n  ]\n",
]
TAILS = ["", "\n# the end\n", "...\n"]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8)
    | st.sampled_from(["a, b", "no", "1.10", "a: b", "*x", ".5", ".inf", "<<", "x #y", "2027-01-01", "a -"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)  # fmt: skip


def only_gained_bytes(old, new):
    remaining = iter(new)
    return all(byte in remaining for byte in old)


@pytest.fixture
def write(tmp_path):
    def write(text, name="toolvet.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return load(tmp_path / name)

    return write


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    parts=st.tuples(*map(st.sampled_from, (HEADS, SERVERS, POLICIES, TAILS))),
    policy_first=st.booleans(),
    line_break=st.sampled_from(["\n", "\r\n"]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_an_edit_adds_its_own_values_and_removes_no_byte(tmp_path_factory, parts, policy_first, line_break, bom):
    head, servers, policy, tail = parts
    text = head + "version: 1\n" + (policy + servers if policy_first else servers + policy) + tail
    path = tmp_path_factory.mktemp("edit") / "toolvet.yaml"
    path.write_bytes(old := (bom + text.replace("\n", line_break)).encode())
    expected = parse_yaml(path).to_json()

    add_rules(load(path), [RULE], "a")
    add_probe(load(path), "a", "two", {"q": "tea, please"})

    section, server = expected.get("policy", dict(NEW_POLICY_SETTINGS)) or {}, expected["servers"]["a"]
    section["rules"] = [*section.get("rules", []), {"id": "a-reads", "effect": "allow", "tools": ["a/get"]}]
    section["require_dossier"] = [*section.get("require_dossier", []), "a"]
    server["probes"] = [*(server.get("probes") or []), {"tool": "two", "arguments": {"q": "tea, please"}}]
    assert parse_yaml(path).to_json() == expected | {"policy": section}
    new = path.read_bytes()
    assert only_gained_bytes(old, new)
    assert new.count(b"\n") == new.count(line_break.encode())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(JSON_VALUES)
def test_any_json_value_is_read_back_as_it_was_written(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "unused.yaml"
    for text in (to_yaml({"v": value}), flow_text({"v": value}), flow_text({"v": value}, as_json=True)):
        assert parse_yaml(path, text).to_json() == {"v": value}


def test_new_lines_follow_the_indentation_of_the_file_and_leave_the_others_whole(write):
    start = "# ours\n---\nservers:\n    a:\n        command: x\n        args:\n        - +49\npolicy:\n    rules: []\n"
    config = write(start + "\n# end")
    add_rules(config, [RULE], "a")
    assert config.path.read_text() == start.replace(" []", "") + (
        "    - id: a-reads\n      effect: allow\n      tools: [a/get]\n    require_dossier: [a]\n\n# end"
    )


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("policy", [{}, {"policy": {}}, {"policy": {"rules": [{"effect": "deny", "tools": ["a/x"]}]}}])
def test_a_file_in_the_style_of_json_stays_json(write, indent, policy):
    old = json.dumps({"version": 1, "servers": {"a": {"command": "é😀"}}, **policy}, indent=indent)
    config = write(old, "toolvet.json")
    add_rules(config, [RULE], "a")
    new = config.path.read_text()
    assert json.loads(new)["policy"]["rules"][-1]["id"] == "a-reads"
    assert only_gained_bytes(old, new)


@pytest.mark.parametrize(
    ("old", "value", "new"),
    [
        ("timeout_s:   5  # slow\n", 9, "timeout_s:   9  # slow\n"),
        ("timeout_s: 5\n", 5, "timeout_s: 5\n"),
        ("args:  # words\n      - x\n      - y\n", ["z"], "args: [z]  # words\n"),
        ("args: [x,\n      y] # words\n", [], "args: [] # words\n"),
        ("sandbox: ~ # none\n", {"hosts": ["h"]}, "sandbox: # none\n      hosts: [h]\n"),
        ("cwd: |-\n      here\n", "there", "cwd: there\n"),
    ],
)
def test_setting_a_value_replaces_that_value_alone(write, old, value, new):
    template = "servers:\n  a:\n    {}    command: x\n"
    config = write(template.format(old))
    with edit_config(config) as draft:
        draft.set(("servers", "a", old.partition(":")[0]), value)
    assert config.path.read_text() == template.format(new)


def test_a_list_that_an_anchor_shares_is_not_extended(write):
    text = "servers: {a: {command: x}}\npolicy:\n  require_dossier: &both [z]\n  unconfined: *both\n"
    config = write(text)
    with pytest.raises(UsageError, match=r"(?s)left unchanged.*anchor.*require_dossier: \[a\]"):
        add_rules(config, [RULE], "a")
    assert config.path.read_text() == text


def test_an_edit_that_would_make_the_file_invalid_is_not_saved(write):
    config = write(text := "servers: {a: {command: x}}\n")
    with pytest.raises(UsageError, match=r"left unchanged.*timeout_s"), edit_config(config) as draft:
        draft.set(("servers", "a", "timeout_s"), "soon")
    assert config.path.read_text() == text


def test_a_save_by_an_editor_during_the_edit_is_not_lost(write):
    config = write("servers: {a: {command: x}}\n")

    def edit():
        with edit_config(config) as draft:
            draft.set(("servers", "a", "timeout_s"), 5)
            config.path.write_text("servers: {b: {command: y}}\n")

    with pytest.raises(UsageError, match="another program saved"):
        edit()
    assert list(load(config.path).servers) == ["b"]


def test_edits_at_the_same_time_are_all_kept_once(write):
    config, names = write("servers: {a: {command: x}}\n"), list("abcdabcd")
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: add_rules(config, [PolicyRule(id=name, effect="ask", tools=("a/*",))], name), names))
    policy = load(config.path).policy
    assert sorted(policy.rule_ids()) == sorted(policy.require_dossier) == list("abcd")


def test_a_linked_file_stays_linked_and_keeps_its_permissions(write, tmp_path):
    target = write("servers: {a: {command: x}}\n", "shared.yaml").path
    target.chmod(0o640)
    (link := tmp_path / "toolvet.yaml").symlink_to(target)
    add_rules(load(link), [RULE], "a")
    assert link.is_symlink()
    assert load(target).policy.rules == (RULE,)
    assert target.stat().st_mode & 0o777 == 0o640
