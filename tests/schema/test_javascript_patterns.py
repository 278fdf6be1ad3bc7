"""Patterns mean what they mean in JavaScript, with Node as the judge."""

import json
import subprocess
from itertools import product
from random import Random

import pytest

from tests.support import NODE
from toolvet.core.schema import UnusableSchema, Validator
from toolvet.core.schema.javascript_regex import translate_pattern

REAL = [
    r"^[\w-.]+$",
    r"^[^]*$",
    r"^[\w-\.]+@([\w-]+\.)+[\w-]{2,4}$",
    r"^[\d-x]$",
    r"^[a-z[]+$",
    r"^{[a-z]+}$",
    r"^a{,2}$",
    r"^\_\-\/\e$",
    r"^[^\0]+$",
    r"^[\b]|\cJ",
    r"^(?=.*\d)[\s-_\d]+$",
    r"^(?<first>[\w-.])\k<first>\1$",
    r"^[\u0000-\uD7FF\uD800-\uDFFF]+$",
    r"\uD83D\uDE00",
    r"a[]|b",
]
TEXTS = [
    "",
    "a.b-c",
    "a b",
    "a\nb",
    "a.b@c-d.org",
    "-",
    "x",
    "[",
    "{ab}",
    "a{,2}",
    "_-/e",
    "\0",
    "\b",
    "1_",
    "aaa",
    "😀",
]
JUDGE = """
const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
function judge(pattern) {
    try { return texts.map((text) => new RegExp(pattern).test(text)); } catch { return null; }
}
console.log(JSON.stringify(patterns.map(judge)));
"""


def by_node(patterns, texts):
    done = subprocess.run([NODE, "-e", JUDGE], input=json.dumps([patterns, texts]), capture_output=True, text=True)
    return dict(zip(patterns, json.loads(done.stdout), strict=True))


def by_validator(pattern, texts):
    return list(map(Validator({"pattern": pattern}).is_valid, texts))


def test_patterns_that_only_javascript_accepts_match_the_same_texts():
    assert {pattern: by_validator(pattern, TEXTS) for pattern in REAL} == by_node(REAL, TEXTS)


def test_a_translation_keeps_the_meaning_of_random_patterns():
    pieces = ["a", "1", "-", ".", "[", "[", "[^", "]", "]", "{", "}", "{2}", "&&", "~", "*", "|", r"\w", r"\D", r"\-"]
    random, texts = Random(7), ["".join(each) for size in range(3) for each in product("a1-.[]{&\n", repeat=size)]
    patterns = [f"^(?:{''.join(random.choices(pieces, k=random.randint(1, 7)))})$" for _ in range(400)]
    accepted = {pattern: matches for pattern, matches in by_node(patterns, texts).items() if matches}
    assert len(accepted) > 100
    for pattern, matches in accepted.items():
        assert by_validator(translate_pattern(pattern), texts) == matches, pattern


def test_a_violation_quotes_the_pattern_as_the_server_wrote_it():
    schema = {"patternProperties": {r"^[\w-.]+$": {"pattern": r"^[\d-x]$"}}, "additionalProperties": False}
    validator = Validator(schema)
    [violation] = validator.problems({"a.b": "y"})
    assert violation.expected == r"^[\d-x]$" and r"^[\d-x]$" in violation.message
    assert validator.is_valid({"a.b": "-"}) and not validator.is_valid({"a b": "-"})


@pytest.mark.parametrize("pattern", ["[a-", "(a", "[z-a]", "a\\", "*a"])
def test_a_pattern_that_javascript_refuses_is_still_invalid(pattern):
    with pytest.raises(UnusableSchema) as raised:
        Validator({"pattern": pattern})
    assert raised.value.cause == "invalid"
