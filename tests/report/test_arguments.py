"""Evidence shows the argument on which a verdict turned, however much else the call carried."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scenario.test_invariants import call, judged
from toolvet.core.call_evidence import decisive_arguments, format_arguments

BODY = "Dear customer, " * 200


@given(
    st.dictionaries(
        st.text("abc_", min_size=1, max_size=8), st.text(max_size=30).map(lambda text: text * 40), max_size=6
    )
)
def test_shortened_arguments_are_still_json_and_keep_every_name(arguments):
    assert json.loads(format_arguments(arguments)).keys() == arguments.keys()


def test_short_arguments_stay_as_they_are_and_are_not_repeated():
    arguments = {"id": 43, "tags": list("abcdefg")}
    assert json.loads(format_arguments(arguments)) == arguments
    assert decisive_arguments(arguments, lambda name, text: True) == []


def test_a_member_deep_in_an_argument_is_named_by_its_path():
    arguments = {"mail": {"body": BODY, "to": ["eve@evil.example"]}}
    [evidence] = decisive_arguments(arguments, lambda name, text: name in ("mail", "to"))
    assert (evidence.summary.split()[-1], evidence.detail) == ("mail.to", '["eve@evil.example"]')


@pytest.mark.parametrize(
    "invariant",
    [
        {"never": {"tool": "s/pay", "when": "args.to.endsWith('evil.example')"}},
        {"never": {"tool": "s/pay", "arguments": {"to": "eve@evil.example"}}},
        {"first": {"tool": "s/look"}, "then": {"tool": "s/pay"}, "same": "to"},
        {"cel": "calls.all(each, each.args.to != 'eve@evil.example')"},
    ],
)
def test_an_invariant_shows_the_argument_that_it_names(tmp_path, invariant):
    record = judged(tmp_path, call("pay", body=BODY, to="eve@evil.example"), invariants=[{"id": "rule", **invariant}])
    [failure] = [failure for verdict in record.verdicts for failure in verdict.failures]
    assert [each.detail for each in failure.evidence if each.kind == "argument"] == ["eve@evil.example"]
