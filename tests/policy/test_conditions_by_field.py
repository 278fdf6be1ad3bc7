"""Reading `args.NAME` as a variable of its own changes no condition's result."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.core.conditions import Condition, ConditionError, Expression

SOURCES = [
    "args.a == args.b",
    "args.a == null || args.a > 5",
    'has(args.a) && args.a.startsWith("args.b")',
    "has( args.a.b ) ? args.a.b : args.size()",
    "args.a == 1 || args.b == 1 // args.c isn't read",
    "[args.a, args].size() + size(args.b)",
    "args.a.exists(args, args.a == 1)",
    '{"args": {"a": 2}}.args.a == args.a',
]
SCALARS = st.sampled_from([None, True, 0, 1, 2, 6.5, 2**63, 10**30, "", "args.b"])
NAMES = st.sampled_from(["a", "b", "size"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=3)
# An expression that already has the prefix of the new variables, even in a comment, is not rewritten.
PAIRS = {source: (Expression(source, ["args"]), Expression(f"{source} // args__", ["args"])) for source in SOURCES}


def outcome(expression, arguments):
    try:
        return expression.evaluate({"args": arguments})
    except ConditionError:
        return ConditionError


@given(st.dictionaries(NAMES, VALUES))
def test_a_field_gives_what_it_gives_as_part_of_the_whole(arguments):
    for source in SOURCES:
        by_field, whole = PAIRS[source]
        assert outcome(by_field, arguments) == outcome(whole, arguments), source


def test_a_field_that_cel_cannot_hold_is_an_error_and_not_null():
    assert outcome(Expression("args.a == null", ["args"]), {"a": 10**400}) is ConditionError


@pytest.mark.parametrize(
    ("source", "is_always_false"),
    [
        ("false", True),
        ('"in" == "name"', True),
        ('args.to in ["ann"] && false', True),
        ('lower("A") == "A"', True),
        ("args == null && false || args.n > 1", False),
        ("args != null", False),
        ('name == "pay"', False),
        ("has(args.to)", False),
        ('within("/a", "/b")', False),
        ("true", False),
    ],
)
def test_a_condition_is_always_false_only_if_no_call_or_file_could_change_that(source, is_always_false):
    assert Condition(source, ["args", "name"]).is_always_false() == is_always_false
