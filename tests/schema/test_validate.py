import socket

import pytest

from toolvet.core.schema import UnusableSchema, Validator


def test_a_problem_has_a_pointer_and_the_expected_and_actual_values():
    [problem] = Validator({"properties": {"a/b": {"items": {"type": "integer"}}}}).problems({"a/b": [1, "two"]})
    assert (problem.pointer, problem.expected, problem.actual) == ("/a~1b/1", "integer", "two")


def test_a_schema_is_read_in_its_own_dialect():
    pair = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}
    assert Validator(pair).is_valid(["a", 1])
    assert not Validator(pair).is_valid([1])


def test_a_cyclic_schema_validates_to_any_depth():
    validator = Validator({"type": "object", "properties": {"next": {"$ref": "#"}}})
    assert validator.is_valid({"next": {"next": {}}})
    assert not validator.is_valid({"next": {"next": 1}})


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(UnusableSchema) as refusal:
            Validator({"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert refusal.value.cause == "remote"


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}


@pytest.mark.parametrize(
    ("schema", "cause", "words"),
    [
        ({"$schema": "https://example.com/mine"}, "dialect", "example.com/mine"),
        ({"type": "text"}, "invalid", "text"),
        ({"$ref": "#/$defs/missing"}, "invalid", "missing"),
        ({"$ref": "#"}, "invalid", "leads back to itself"),
        ([], "invalid", "object or a boolean"),
        ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, "limit", "limit of 100,000"),
    ],
)
def test_an_unusable_schema_says_why(schema, cause, words):
    with pytest.raises(UnusableSchema, match=words) as refusal:
        Validator(schema)
    assert refusal.value.cause == cause


def test_a_cost_that_doubles_with_the_depth_of_the_value_is_refused_before_validation_starts():
    validator = Validator({"allOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]})
    value = []
    for _ in range(60):
        value = [value]
    assert validator.is_valid([[]])
    with pytest.raises(UnusableSchema, match="limit"):
        validator.is_valid(value)


def test_a_pattern_that_backtracks_without_end_is_given_up():
    assert not Validator({"pattern": r"^(?=a)(a+)+\1$"}).is_valid("a" * 200 + "!")
