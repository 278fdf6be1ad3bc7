"""Which edits of a policy may allow more."""

from itertools import product

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.config.policy import Policy
from toolvet.proxy.edits.loosening import find_loosenings
from toolvet.proxy.policy.rules import covers


def rule(effect, *tools, **keys):
    return {"effect": effect, "tools": tools, **keys}


def policy(*rules, **settings):
    return msgspec.convert({"rules": rules, **settings}, Policy)


BASE = (rule("allow", "s/get_*", "s/put"), rule("ask", "s/put"), rule("deny", "s/get_key", "t/wipe"))
SETTINGS = {"budgets": {"calls": 10}, "require_dossier": ["s"], "replies": {"mask_secrets": True}}


@pytest.mark.parametrize(
    ("rules", "settings", "loosens"),
    [
        (BASE[::-1], {}, False),
        ((*BASE, rule("deny", "s/get_a"), rule("ask", "t/new")), {}, False),
        ((rule("allow", "s/get_a", when="args.n < 3"), *BASE[1:]), {}, False),
        ((BASE[0], rule("deny", "s/put", "s/get_key", reason="no")), {}, False),
        (BASE, {"budgets": {"calls": 5, "writes": 1}, "require_dossier": ["s", "t"], "refusal": "error"}, False),
        ((*BASE, rule("allow", "s/wipe")), {}, True),
        ((*BASE, {"effect": "allow", "servers": ["s"]}), {}, True),
        ((BASE[0], BASE[2]), {}, True),
        ((*BASE[:2], rule("deny", "s/get_key", identities=["bob"])), {}, True),
        (BASE, {"budgets": {"calls": 11}}, True),
        (BASE, {"budgets": {}}, True),
        (BASE, {"replies": {}}, True),
        (BASE, {"require_dossier": []}, True),
        (BASE, {"unconfined": ["s"]}, True),
        (BASE, {"tools": {"s/put": {"read_only": True}}}, True),
    ],
)
def test_an_edit_loosens_only_if_it_may_let_more_through(rules, settings, loosens):
    assert bool(find_loosenings(policy(*BASE, **SETTINGS), policy(*rules, **SETTINGS | settings))) == loosens


def test_removing_the_policy_loosens_and_adding_one_does_not():
    assert find_loosenings(policy(), None) and not find_loosenings(None, policy(*BASE))


EFFECTS = st.sampled_from(["allow", "ask", "deny"])
PATTERNS = st.sampled_from(["s/a", "s/ab", "s/b", "s/a*", "s/*", "*/*", "*/a", "t/a", "s/?", "s/*b"])
RULES = st.lists(
    st.builds(rule, EFFECTS, PATTERNS) | st.fixed_dictionaries({"effect": EFFECTS, "servers": st.just(["s"])}),
    max_size=3,
)


def is_allowed(rules, server, tool):
    return {each.effect for each in rules.rules if covers(each, server, "tool", tool)} == {"allow"}


@given(RULES, RULES, RULES)
def test_no_call_becomes_allowed_by_an_edit_that_is_not_called_loosening(kept, removed, added):
    old, new = policy(*kept, *removed), policy(*kept, *added)
    calls = product("st", ["a", "ab", "b", "cb"])
    newly_allowed = [call for call in calls if is_allowed(new, *call) and not is_allowed(old, *call)]
    assert find_loosenings(old, new) or newly_allowed == []


def test_a_change_names_the_servers_and_callers_that_it_is_about():
    added = {"effect": "allow", "servers": ["s", "t"], "server_requests": ["sampling"], "identities": ["bot"]}
    assert find_loosenings(policy(), policy(added)) == ["a rule allows server_requests sampling of s, t for bot"]


def test_patterns_that_changed_alike_share_a_sentence():
    assert find_loosenings(policy(rule("ask", "s/a", "s/{b}")), policy(rule("allow", "s/a", "s/{b}"))) == [
        "a rule allows tools s/a, s/{b}",
        "no rule asks about tools s/a, s/{b} any more",
    ]
