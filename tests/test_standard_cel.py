"""CEL's standard functions give what its specification says."""

import pytest

from toolvet.core.conditions.expression import ConditionError, Expression

# In UTC this is Sunday, 31 December 2023, at 19:45.
TIME = "timestamp('2024-01-01T01:15:07.250+05:30')"


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (f"[{TIME}.getFullYear(), {TIME}.getMonth(), {TIME}.getDate(), {TIME}.getDayOfMonth()]", [2023, 11, 31, 30]),
        (f"[{TIME}.getDayOfWeek(), {TIME}.getDayOfYear(), {TIME}.getHours( ), {TIME}.getMinutes()]", [0, 364, 19, 45]),
        (f"[{TIME}.getSeconds(), {TIME}.getMilliseconds()]", [7, 250]),
        (f"[{TIME}].map(time, time.getHours())", [19]),
        (f"['Europe/Paris', '-08:00', '05:30'].map(zone, {TIME}.getHours(zone))", [20, 11, 1]),
        ("timestamp('2024-07-01T12:00:00Z').getHours('Europe/Paris')", 14),
        ("[duration('90m').getHours(), duration('90m').getMinutes(), duration('-90m').getHours()]", [1, 90, -1]),
        ("duration('1.5s').getMilliseconds()", 1500),
        ("[matches('tea', '^t'), matches('tea', '^e'), 'tea'.matches('a$')]", [True, False, True]),
        (f"matches('{'a' * 60}!', '^(a+)+$')", False),
        ("[bool('true'), bool('0'), bool(true)]", [True, False, True]),
        ("[int(timestamp(86400)), int('7'), int(2.5)]", [86400, 7, 2]),
        ('\'.getHours()\' + """a".getHours()""" + r\'\\\' + \'.getHours()\'', '.getHours()a".getHours()\\.getHours()'),
        (f"// the user's hour\n{TIME}.getHours() // isn't local", 19),
    ],
)
def test_an_expression_has_the_specified_value(source, value):
    assert Expression(source, ()).evaluate({}) == value


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (f"{TIME}.getHours('Mars/Base')", 'there is no time zone "Mars/Base"'),
        (f"{TIME}.getHours('../../etc/passwd')", "there is no time zone"),
        ("'noon'.getHours()", "it needs a timestamp"),
        ("bool('yes')", "neither"),
        ("matches(1, 'a')", "both strings"),
        ("matches('a', '(')", "matches"),
        ("int([])", "it needs a number"),
    ],
)
def test_a_wrong_argument_is_an_error_and_never_false(source, said):
    with pytest.raises(ConditionError, match=said):
        Expression(source, ()).evaluate({})
